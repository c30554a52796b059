# shellcheck shell=bash
# Runs and times the parts of a script. Source it after common.sh, define default_parts and
# full_parts, which call `part` for each, and call run_parts.

shopt -s inherit_errexit
script=$(realpath "$0")
usage="usage: scripts/test [--full] [--jobs N] [PART...]
       scripts/test --list

With no PART it runs the default parts, two at a time, and with --full then the others too."

# part NAME DESCRIPTION COMMAND...: declares a part.
part() {
    "${visit:?}" "$@"
}

print_name() {
    echo "$1"
}

print_row() {
    printf '  %-20s%s\n' "$1" "$2"
}

list_parts() {
    echo "The default parts:"
    visit=print_row default_parts
    echo "--full adds:"
    visit=print_row full_parts
}

run_alone() (
    set -e
    cd "${checkout:?}"
    "$@"
)

# Runs the part $wanted, and keeps its times and its outcome in $results.
run_if_wanted() {
    [ "$1" = "$wanted" ] || return 0
    local TIMEFORMAT='%R %U %S' log=$results/$1.log status
    # The output of parts that run side by side is held back, so that it does not mix.
    if [ "$jobs" = 1 ]; then exec 3>&1; else exec 3>"$log"; fi
    printf '\n== %s: %s\n' "$1" "$2" >&3
    # In a condition, or before ||, the shell would ignore `set -e` all through the part.
    set +e
    { time run_alone "${@:3}" >&3 2>&3 3>&-; } 2>"$results/$1.time"
    status=$?
    set -e
    if [ $status = 0 ]; then echo passed; else echo FAILED; fi >"$results/$1.outcome"
    printf '== %s %s after %s s\n' "$1" "$(<"$results/$1.outcome")" "$(seconds "$1" | cut -d ' ' -f 1)" >&3
    [ "$jobs" = 1 ] || flock "$results" cat "$log"
}

# seconds PART: prints how long it took, and how much processor time.
seconds() {
    LC_ALL=C awk '{ printf "%.0f %.0f\n", $1, $2 + $3 }' "$results/$1.time"
}

# start JOBS PART...: unlike `&`, xargs leaves an interrupt from the terminal working in the parts.
start() {
    printf '%s\n' "${@:2}" | xargs -r -n 1 -P "$1" "$script" --worker "$1" "$results"
}

# summarise PART...: fails unless each has passed.
summarise() {
    local name outcome wall processor failed=()
    printf '\n%-20s%9s%9s\n' part seconds CPU
    for name; do
        outcome=UNFINISHED wall=- processor=-
        if [ -e "$results/$name.outcome" ]; then
            outcome=$(<"$results/$name.outcome")
            read -r wall processor <<<"$(seconds "$name")"
        fi
        printf '%-20s%9s%9s  %s\n' "$name" "$wall" "$processor" "$outcome"
        [ "$outcome" = passed ] || failed+=("$name")
    done
    printf '%-20s%9s\n\n' "the whole run" "$SECONDS"
    echo "parts: $(($# - ${#failed[@]})) passed, ${#failed[@]} failed"
    [ ${#failed[@]} = 0 ] || { echo "to repeat those: scripts/test ${failed[*]}" >&2 && exit 1; }
}

run_parts() {
    if [ "${1-}" = --worker ]; then
        jobs=$2 results=$3 wanted=$4
        visit=run_if_wanted default_parts
        visit=run_if_wanted full_parts
        return
    fi

    local is_full=false defaults others name side_by_side=() one_by_one=()
    local -A chosen=()
    jobs=$(($(nproc) > 1 ? 2 : 1))
    defaults=$(visit=print_name default_parts) others=$(visit=print_name full_parts)
    while [ $# != 0 ]; do
        case $1 in
        --help | -h) echo "$usage" && return ;;
        --list) list_parts && return ;;
        --full) is_full=true ;;
        --jobs) [[ ${2-} =~ ^[1-9][0-9]?$ ]] || die "--jobs takes a number from 1 to 99" && jobs=$2 && shift ;;
        -*) die "there is no option '$1'"$'\n'"$usage" ;;
        *)
            [[ $1 =~ ^[a-z0-9-]+$ && $'\n'$defaults$'\n'$others$'\n' = *$'\n'$1$'\n'* ]] ||
                die "there is no part '$1'"$'\n'"$(list_parts)"
            chosen[$1]=yes
            ;;
        esac
        shift
    done
    if [ ${#chosen[@]} = 0 ]; then
        for name in $defaults $($is_full && echo "$others"); do chosen[$name]=yes; done
    fi
    for name in $defaults; do [ -z "${chosen[$name]-}" ] || side_by_side+=("$name"); done
    for name in $others; do [ -z "${chosen[$name]-}" ] || one_by_one+=("$name"); done
    [ ${#side_by_side[@]} -gt 1 ] || jobs=1

    results=$(mktemp -d)
    trap 'rm -rf "$results"' EXIT
    # This fails only if a worker was killed, and then the summary names what is left.
    start "$jobs" "${side_by_side[@]}" && start 1 "${one_by_one[@]}" || echo "a part was cut off" >&2
    summarise "${side_by_side[@]}" "${one_by_one[@]}"
}
