# Sourced by scripts/demo and scripts/test. Gives them `device_extra` and `install`, and leaves them in the root.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# uv compiles nothing as it installs, and without cached bytecode each command and worker takes seconds to start.
unset PYTHONDONTWRITEBYTECODE

fail() {
    echo "error: $*" >&2
    exit 2
}

# The extra for this machine's device: TILEWRIGHT_EXTRA, or the CUDA that suits the driver and every GPU, or SYCL.
device_extra() {
    local driver major oldest
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || driver=
    if [ -n "${TILEWRIGHT_EXTRA:-}" ]; then
        echo "$TILEWRIGHT_EXTRA"
    elif [[ $driver =~ ^([0-9]+)\. ]]; then
        major=${BASH_REMATCH[1]}
        ((major >= 525)) || fail "NVIDIA driver $major is too old: CUDA 12 needs 525 or later"
        oldest=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -n | sed -n 1p)
        [[ $oldest =~ ^[0-9]+\.[0-9]$ ]] || fail "nvidia-smi gives no compute capability; set TILEWRIGHT_EXTRA"
        ((${oldest/./} >= 70)) || fail "a GPU of compute capability $oldest is too old: the oldest supported is 7.0 (V100)"
        # CUDA 13 has dropped everything before Turing.
        if ((major >= 580 && ${oldest/./} >= 75)); then echo cuda13; else echo cuda12; fi
    elif [ "$(uname -m)" = x86_64 ]; then
        echo sycl
    else
        fail "found no NVIDIA GPU, and the SYCL CPU device exists only for x86-64"
    fi
}

find_python() {
    local name
    for name in python3 python python3.14 python3.13 python3.12 python3.11; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$name" -c 'import sys; print(sys.executable)'
            return
        fi
    done
    fail "Tilewright needs Python 3.11 or later"
}

# Sets `uv`. One that is missing is brought into .venv, so nothing outside the checkout changes.
find_uv() {
    local python=$1 own=$PWD/.venv/uv
    if uv pip install --help 2>/dev/null | grep -- --group >/dev/null; then
        uv=uv
        return
    fi
    uv=$own/bin/uv
    [ -x "$uv" ] && return
    echo "Fetching uv" >&2
    # Some distributions ship Python without pip, and others without the part of venv that brings pip.
    if "$python" -m pip --version >/dev/null 2>&1; then
        "$python" -m pip install --quiet --target "$own" uv
    else
        "$python" -m venv "$own" || fail "this Python has neither pip nor venv; install one of them, or uv"
        "$own/bin/pip" install --quiet uv
    fi
}

# install EXTRAS [UV OPTION...]: adds to .venv and never removes, so the scripts keep each other's packages.
install() {
    local python
    python=$(find_python)
    find_uv "$python"
    [ -x .venv/bin/python ] || "$uv" venv --quiet --no-project --allow-existing --python "$python" .venv
    echo "Installing tilewright[$1] into .venv" >&2
    "$uv" pip install --python .venv --constraints constraints.txt --editable ".[$1]" "${@:2}"
}
