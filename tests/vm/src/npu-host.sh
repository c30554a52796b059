#!/run/npu/bin/sh
# shellcheck shell=dash
# In the guest: has the host do something to a device, and prints the answer.

set -e
cd /run/npu/control
exec 9>/run/npu/host.lock
flock 9
echo "$*" >draft
mv draft request
until [ -e reply ]; do sleep 0.02; done
read -r answer <reply
rm reply
case $answer in
error:*) echo "npu-host: ${answer#error: }" >&2 && exit 2 ;;
*) echo "$answer" ;;
esac
