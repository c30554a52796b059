# shellcheck shell=bash
# What the scripts share. It leaves the current folder alone.

set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$checkout/target}")
export CARGO_TARGET_DIR
tools=$CARGO_TARGET_DIR/release

die() {
    echo "$(basename "$0"): $*" >&2
    exit 125
}

# need PROGRAM PACKAGE: installs Debian's PACKAGE if PROGRAM is missing.
need() {
    command -v "$1" >/dev/null && return
    command -v apt-get >/dev/null || die "install $1"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    echo "installing $2" >&2
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "$2"; } </dev/null >&2 ||
        die "cannot install $2"
}

# Builds every program and library into $tools.
build_tools() {
    command -v cargo >/dev/null || die "install Rust 1.95 or later, for example with rustup"
    need cc build-essential
    need c++ g++
    need python3 python3
    [ -x "$tools/npu" ] || echo "building the tools; the first time takes a few minutes" >&2
    (cd "$checkout" && cargo build --quiet --release --locked --lib --bins --examples) || die "the tools do not build"
}

# Prints the version of what build_tools has built.
release() {
    "$tools/npu" --version | cut -d ' ' -f 2
}
