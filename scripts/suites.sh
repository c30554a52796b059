# shellcheck shell=bash
# The guest's half of scripts/in-guest. Its arguments are the paths of the suites' programs, one a
# line, and then the suites with their filters.

set -euo pipefail
shopt -s nullglob
mapfile -t programs <<<"$1"
shift

# A suite that fails may leave the device broken, so no other follows it.
fail() {
    echo "in-guest: $*" >&2
    exit 1
}

# run SUITE FILTER...
run() {
    local program uptime node strays
    for program in "${programs[@]}"; do
        [[ ${program##*/} != "$1"-* ]] || break
    done
    # The kernel's warnings are printed when the guest ends, and their times tell the suite.
    read -r uptime _ </proc/uptime
    echo "-- $*, from $uptime s after boot"
    [[ $# = 1 || $("$program" --list "${@:2}") = *": test"* ]] || fail "'$*' matches no test"
    "$program" --quiet --test-threads=1 --nocapture "${@:2}" || fail "the suite '$*' failed"
    for node in /dev/npu*; do
        # Radiance as built keeps no such count, and answers with an error.
        strays=$(npu-host "${node#/dev/npu}" strays 2>&1) || continue
        [ "$strays" = 0 ] || fail "$node made $strays stray DMA accesses during the suite '$*'"
    done
}

words=()
for word in "$@" +; do
    if [ "$word" = + ]; then
        run "${words[@]}"
        words=()
    else
        words+=("$word")
    fi
done
