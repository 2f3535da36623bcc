#!/usr/bin/env bash
# Sets up Windows' CPython under Wine in DIR, with this checkout installed. DIR/python then runs it.
# Usage: .ci/windows.sh DIR [REQUIREMENT...]. It needs Debian's wine and wine64, micromamba, and uv (or $UV).
set -euo pipefail
mkdir -p "${1:?Usage: .ci/windows.sh DIR [REQUIREMENT...]}"
folder=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
version=3.11
rm -rf "$folder"/{cpython,prefix,python}

# Without Mono and Gecko, Wine offers no download. Without the menu builder, it writes nothing outside its prefix.
# Its debugger would give a crash the status 0. Python brings Microsoft's C library, and Wine's lacks what numpy calls.
cat >"$folder/environment" <<END
export WINEPREFIX='$folder/prefix' WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b'
export LC_ALL=C.UTF-8 # file names in UTF-8, and the code page 1252
unset DISPLAY WAYLAND_DISPLAY
END
# shellcheck source=/dev/null
. "$folder/environment"

trap wait EXIT
unshare -Urn sh -c 'wine winecfg -v win10 && wineserver -k; wineserver -w' >"$folder/wine.log" 2>&1 &
micromamba create -q -y -p "$folder/cpython" --platform win-64 -c conda-forge "python=$version" >/dev/null
rm -rf "$folder/cpython/lib" # pip, in Linux's layout. To Windows, this folder and Lib have one name
# numpy 1's default integer has 32 bits on Windows, so it is the harder case. Wine 8 cannot load the
# pydantic that the latest typer needs.
"${UV:-uv}" pip install -q --python python3 --python-platform windows --python-version "$version" \
  --target "$folder/cpython/Lib/site-packages" -e . numpy==1.26.4 "$(grep ^typer== .ci/oldest.txt)" "$@"
wait $!
test -s "$WINEPREFIX/system.reg" || { cat "$folder/wine.log"; exit 1; }

cat >"$folder/python" <<END
#!/bin/sh
. '$folder/environment'
exec wine '$folder/cpython/python.exe' "\$@"
END
chmod +x "$folder/python"
