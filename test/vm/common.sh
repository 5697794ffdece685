# What image.sh and run.sh share. Both take the guest's architecture as their argument.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
top=$(cd "$here/../.." && pwd)
arch=${1:-amd64}

die() {
	echo "test-vm: $*" >&2
	exit 1
}

# need PROGRAM:PACKAGE... names all that is missing at once.
need() {
	local pair missing=()
	for pair; do
		command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
	done
	((${#missing[@]} == 0)) || die "tools are missing; run: apt-get install ${missing[*]}"
}

[[ $arch == amd64 || $arch == arm64 ]] || die "ARCH is '$arch'; it must be amd64 or arm64"
PATH=$PATH:/usr/sbin:/sbin
cache=$(realpath -m "${PROCWITNESS_VM_CACHE:-$top/.cache/vm}")
# A change to the recipe makes a new image.
image=$cache/$arch-$(cat "$here/image.sh" "$here/guest/init" | sha256sum | cut -c1-12)
