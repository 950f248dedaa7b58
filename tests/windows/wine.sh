#!/usr/bin/env bash
# Runs check.py under Wine, with Windows' Python and wheels. It needs Debian's wine, wine64 and
# binutils-mingw-w64-x86-64, and micromamba, uv and pip on the PATH. FOLDER keeps the downloads.
#
#   bash tests/windows/wine.sh FOLDER [CHECK ...]
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "${1:?Name a folder to work in.}" && cd "$1" && shift

export WINEPREFIX=$PWD/prefix WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=" LC_ALL=C.UTF-8
unset PYTHONPATH PIP_FIND_LINKS OCL_ICD_FILENAMES CLTRAIN_CACHE_DIR
trap 'wineserver -k || true' EXIT    # Only the server of this prefix.
mkdir -p prefix && wineserver --persistent && wineboot > /dev/null 2>&1
windows() { : | wine "$@" 2>&1 | cat; }    # Under Wine 8, Python cannot start with a file as its output.

if [ ! -e installed ]; then
    micromamba create -q -y -p "$PWD/python" --platform win-64 --override-channels -c conda-forge python=3.11
    uv pip compile -q "$project/pyproject.toml" --extra cpu --extra mpi -o requirements.txt \
        --python-platform x86_64-pc-windows-msvc --python-version 3.11
    pip download -q --no-deps --only-binary :all: --platform win_amd64 --python-version 3.11 -d wheels \
        -r requirements.txt
    # Wheels that are written in Rust need this function, and Wine 8 has it only under an older name.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > random.def
    x86_64-w64-mingw32-ld --shared -e 0 random.def -o prefix/drive_c/windows/system32/bcryptprimitives.dll
    windows python/python.exe -m venv venv
    windows venv/Scripts/python.exe -m pip install -q --no-index --no-deps --no-compile wheels/*.whl
    touch installed
fi

rm -rf dist && pip wheel -q --no-deps -w dist "$project"
windows venv/Scripts/python.exe -m pip install -q --no-index --no-deps --no-compile --force-reinstall dist/*.whl
# As on a machine that has never seen the driver.
wine reg delete 'HKLM\SOFTWARE\Khronos' /f > /dev/null 2>&1 || true
windows venv/Scripts/python.exe "$project/tests/windows/check.py" "$@"
