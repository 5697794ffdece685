#!/bin/bash
# Builds the guest, unless it is cached: Debian 12 with its 6.1 kernel, an initramfs and a root disk.
. "$(dirname "$0")/common.sh"

mkdir -p "$cache"
exec 9>"$cache/$arch.lock"
flock 9
[[ -d $image ]] && exit

need mmdebstrap:mmdebstrap depmod:kmod mke2fs:e2fsprogs cpio:cpio
((EUID == 0)) || die "building the guest needs root, once: sudo $here/image.sh $arch"

mirror=${PROCWITNESS_VM_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}
[[ $mirror ]] || die "apt knows no Debian mirror: run apt-get update, or set PROCWITNESS_VM_MIRROR"

work=$(mktemp -d "$cache/build.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
apt-config dump | grep -Ei '^Acquire::https?::' >"$work/apt.conf" || true

packages=bash,dash,coreutils,util-linux,mount,grep,sed,procps,kmod,dmsetup,e2fsprogs,fuse3,iproute2,busybox-static
packages+=,base-files,base-passwd,libc-bin,netbase,nfs-kernel-server,python3-minimal,elfutils
if [[ $arch == "$(dpkg --print-architecture)" ]]; then
	variant=apt
	packages+=,systemd,systemd-sysv,udev,dbus,adduser,curl
else
	# Packages of another architecture can be unpacked but not configured, so there is no systemd.
	variant=extract
fi

# The kernel's package is only unpacked, while mmdebstrap's apt still knows the guest's archive.
export work arch
fetch_kernel='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG && cd "$work" &&
	apt-get -qq -o APT::Sandbox::User=root download \
		$(apt-cache depends linux-image-$arch | sed -n "s/.*Depends: //p") &&
	dpkg -x linux-image-*.deb kernel'
echo "test-vm: building the $arch guest in $image" >&2
unshare --mount mmdebstrap --quiet --mode=root --architectures="$arch" --variant=$variant --include="$packages" \
	--aptopt="$work/apt.conf" --extract-hook="$fetch_kernel" bookworm "$root" "deb $mirror bookworm main"

if [[ $variant == extract ]]; then
	cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
	cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
else
	rm -f "$root"/etc/systemd/system/{multi-user,timers,remote-fs}.target.wants/*
fi
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"

release=$(basename "$work"/kernel/lib/modules/*)
depmod -b "$work/kernel" "$release"
# module_files NAME... lists modules after those they depend on.
module_files() {
	modprobe -C /dev/null -d "$work/kernel" -S "$release" --show-depends -a "$@" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}
for file in $(module_files loop fuse nfsd nfsv3 nfsv4 dm-mod dm-delay overlay btrfs unix_diag tcp_diag udp_diag autofs4); do
	install -D -m 644 "$file" "$root/${file#"$work/kernel/"}"
done
cp "$work/kernel/lib/modules/$release"/modules.{order,builtin,builtin.modinfo} "$root/lib/modules/$release/"
depmod -b "$root" "$release"

mkdir -p "$work"/initramfs/{bin,dev,modules,root} "$work/out" "$root"/{job,proc,sys,dev,run}
cp "$root/bin/busybox" "$work/initramfs/bin/"
cp "$here/guest/init" "$work/initramfs/"
order=10
for file in $(module_files virtio_pci virtio_blk virtio_console crc32c_generic ext4); do
	cp "$file" "$work/initramfs/modules/$((order++))-${file##*/}"
done
(cd "$work/initramfs" && find . | cpio --quiet -o -H newc) >"$work/out/initramfs"
cp "$work"/kernel/boot/vmlinuz-* "$work/out/kernel"
mke2fs -q -t ext4 -d "$root" "$work/out/root.img" 4G >/dev/null
chmod -R a+rX "$work/out"
mv "$work/out" "$image"
