#!/bin/bash
# Fetches one of Debian's kernels, unless it is cached, and keeps it with an initramfs and the modules that tests load.
. "$(dirname "$0")/common.sh"

mkdir -p "$cache"
exec 9>"$cache/$arch-$kernel.lock"
flock 9
[[ -d $boot ]] && exit

need depmod:kmod cpio:cpio xz:xz-utils
mirror=$(find_mirror)
work=$(mktemp -d "$cache/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
echo "test-vm: fetching Linux $kernel for $arch into $boot" >&2

# An apt of its own, so that the host's lists stay as they are.
mkdir -p lists/partial none
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
apt=(-o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work"
	-o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none" -o Acquire::Languages=none
	-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "APT::Sandbox::User=$(id -un)")
apt-get -qq "${apt[@]}" update
apt-get -qq "${apt[@]}" download busybox-static \
	"$(apt-cache "${apt[@]}" depends "linux-image-$flavour$arch" | sed -n 's/.*Depends: \(linux-image\)/\1/p')"
dpkg -x busybox-static_*.deb busybox
dpkg -x linux-image-*.deb kernel
[[ -d kernel/lib ]] || ln -s usr/lib kernel/lib

release=$(basename kernel/lib/modules/*)
[[ $release == "${kernel%-rt}".* ]] || die "Debian's $suite has Linux $release, not $kernel"
# Most of the time of depmod would go to unpacking drivers.
find "kernel/lib/modules/$release/kernel"/{drivers,sound} -mindepth 1 -maxdepth 1 \
	! -name block ! -name char ! -name dax ! -name md ! -name virtio -exec rm -r {} +
depmod -b kernel "$release"

# copy_modules DIR NAME... copies modules and those that they depend on, and lists them in the order to load them.
copy_modules() {
	local file name
	mkdir -p "$1"
	for file in $(modprobe -C /dev/null -d "$work/kernel" -S "$release" --show-depends -a "${@:2}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		name=$(basename "$file" .xz)
		xz --decompress --force --stdout "$file" >"$1/$name"
		echo "$name"
	done
}
copy_modules "out/lib/modules/$release" loop fuse nfsd nfsv3 nfsv4 dm-mod dm-delay overlay btrfs \
	unix_diag tcp_diag udp_diag autofs4 >/dev/null
cp "kernel/lib/modules/$release"/modules.{order,builtin,builtin.modinfo} "out/lib/modules/$release/"
depmod -b out "$release"

mkdir -p initramfs/{bin,dev,root}
cp "$(find busybox -type f -path '*/bin/busybox')" initramfs/bin/
cp "$here/guest/init" initramfs/
copy_modules initramfs/modules virtio_pci virtio_blk virtio_console crc32c_generic ext4 >initramfs/order
(cd initramfs && find . | cpio --quiet -o -H newc) >out/initramfs
cp kernel/boot/vmlinuz-* out/kernel
chmod -R a+rX out
mv out "$boot"
