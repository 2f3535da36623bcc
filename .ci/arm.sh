#!/usr/bin/env bash
# Usage: .ci/arm.sh DIR
#
# Unpacks this distribution's arm64 Python and numpy into DIR, and writes DIR/python, which runs them under qemu-user.
# It needs no root, installs nothing, and leaves the machine's apt lists and dpkg architectures as they are.
# Debian's mirrors have every architecture. Ubuntu keeps arm64 in its "ports" archive: give that URL in ARM_MIRROR.
set -euo pipefail
mkdir -p "${1:?Usage: .ci/arm.sh DIR}"
folder=$(realpath "$1")
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists,archives}/partial "$state/sources"
touch "$state/status" # nothing counts as installed, so every dependency is downloaded

options=(
  -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none
  -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" -o Debug::NoLocking=true
)
if [ -n "${ARM_MIRROR:-}" ]; then
  echo "deb $ARM_MIRROR $(. /etc/os-release && echo "$VERSION_CODENAME") main universe" >"$state/sources.list"
  options+=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts="$state/sources")
fi
# The machine's hooks would act on its own lists.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$state/apt.conf"
options+=(-c "$state/apt.conf")

apt-get "${options[@]}" update || true # a source with no arm64 packages is an error only if Python is then missing
apt-get "${options[@]}" install -y --download-only --no-install-recommends python3 python3-numpy || {
  echo "Could not download arm64 packages. On Ubuntu, set ARM_MIRROR to the URL of its ports archive." >&2
  exit 1
}
for deb in "$state"/archives/*.deb; do dpkg -x "$deb" "$folder/root"; done
[ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib" # where programs look for their loader

# The kernel cannot run an ARM program. With -0, `sys.executable` names this script, so Python's children start too.
cat >"$folder/python" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")/root
libraries=$root/usr/lib/aarch64-linux-gnu
exec qemu-aarch64 -L "$root" -0 "$0" -E PYTHONHOME="$root/usr" -E LD_LIBRARY_PATH="$libraries/blas:$libraries/lapack" \
  "$root/usr/bin/python3" "$@"
SCRIPT
chmod +x "$folder/python"

"$folder/python" -c 'import numpy, platform; print("Python", platform.python_version(), "on", platform.machine())'
