# shellcheck shell=bash
# The scripts' Python environment. Source it after common.sh.

# Sets $cache to the folder for downloads.
need_cache() {
    cache=$("${tools:?}/npu" cache 2>/dev/null) || { build_tools && cache=$("$tools/npu" cache); } || exit
}

# Puts Python and the programs of requirements.txt on PATH. The first call installs them in $cache.
need_python() {
    local requirements=${checkout:?}/requirements.txt key environment
    need_cache
    need python3 python3
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "install Python 3.11 or later"
    key=$({ python3 -VV && cat "$requirements"; } | sha256sum)
    environment=$cache/python-${key:0:8}

    mkdir -p "$cache" || die "cannot create $cache; set NPU_CACHE_DIR"
    (
        flock 9
        # An environment cannot be renamed into place, so a file marks it as whole.
        [ ! -e "$environment/complete" ] || exit 0
        python3 -c 'import ensurepip' 2>/dev/null || need ensurepip python3-venv
        echo "installing IREE's compiler and other Python packages into $environment" >&2
        {
            python3 -m venv --clear "$environment" &&
                "$environment/bin/pip" install --quiet --disable-pip-version-check -r "$requirements" &&
                touch "$environment/complete"
        } </dev/null >&2 || die "cannot install the packages of requirements.txt"
    ) 9>"$cache/python.lock" || exit
    # `npu compile` looks here last, so that it also works outside the scripts.
    [ "$cache/python" -ef "$environment" ] || ln -sfT "${environment##*/}" "$cache/python"
    export VIRTUAL_ENV=$environment PATH=$environment/bin:$PATH
}

# run_models PROGRAM ARGUMENT...: replaces the script with tests/models/PROGRAM.py.
run_models() {
    build_tools
    need_python
    NPU_CACHE_DIR=$cache PATH=$tools:$PATH exec python3 -B "$checkout/tests/models/$1.py" "${@:2}"
}

# Builds the provider's wheel, and puts what it has on Python's path.
need_provider() {
    build_tools
    need_python
    export PYTHONPATH=$CARGO_TARGET_DIR/python
    pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --upgrade \
        --root-user-action=ignore --target "$PYTHONPATH" "$checkout/ort-radiance" >&2 || die "the wheel does not build"
}
