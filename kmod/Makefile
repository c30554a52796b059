# SPDX-License-Identifier: GPL-2.0-only

# The kernel to build for; by default, the one that is running.
KDIR ?= /lib/modules/$(shell uname -r)/build

modules modules_install clean:
	@test -d "$(KDIR)" || { \
		echo "no kernel headers in $(KDIR): install them, or set KDIR" >&2; exit 1; }
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" $@

.PHONY: modules modules_install clean
