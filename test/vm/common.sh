# What the scripts here share. Their arguments are the guest's architecture and its kernel.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
top=$(cd "$here/../.." && pwd)
arch=${1:-amd64} kernel=${2:-6.1}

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

find_mirror() {
	local url=${PROCWITNESS_VM_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}
	[[ $url ]] || die "apt knows no Debian mirror: run apt-get update, or set PROCWITNESS_VM_MIRROR"
	echo "$url"
}

case $kernel in
5.10) suite=bullseye flavour= ;;
6.1) suite=bookworm flavour= ;;
6.12) suite=trixie flavour= ;;
6.12-rt) suite=trixie flavour=rt- ;;
*) die "KERNEL is '$kernel'; it must be 5.10, 6.1, 6.12 or 6.12-rt" ;;
esac
[[ $arch == amd64 || $arch == arm64 ]] || die "ARCH is '$arch'; it must be amd64 or arm64"
PATH=$PATH:/usr/sbin:/sbin
cache=$(realpath -m "${PROCWITNESS_VM_CACHE:-$top/.cache/vm}")
# A change to the recipe makes a new image.
image=$cache/$arch-$(sha256sum <"$here/image.sh" | cut -c1-12)
boot=$cache/$arch-linux-$kernel-$(cat "$here/kernel.sh" "$here/guest/init" | sha256sum | cut -c1-12)
