#!/bin/bash
# Builds the guest's root disk, unless it is cached: Debian 12 without a kernel.
. "$(dirname "$0")/common.sh"

mkdir -p "$cache"
exec 9>"$cache/$arch.lock"
flock 9
[[ -d $image ]] && exit

need mmdebstrap:mmdebstrap mke2fs:e2fsprogs
((EUID == 0)) || die "building the guest needs root, once: sudo $here/image.sh $arch"

mirror=$(find_mirror)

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

echo "test-vm: building the $arch guest in $image" >&2
unshare --mount mmdebstrap --quiet --mode=root --architectures="$arch" --variant=$variant --include="$packages" \
	--aptopt="$work/apt.conf" bookworm "$root" "deb $mirror bookworm main"

if [[ $variant == extract ]]; then
	cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
	cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
else
	rm -f "$root"/etc/systemd/system/{multi-user,timers,remote-fs}.target.wants/*
fi
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"

mkdir -p "$work/out" "$root"/{job,proc,sys,dev,run,lib/modules}
mke2fs -q -t ext4 -d "$root" "$work/out/root.img" 4G >/dev/null
chmod -R a+rX "$work/out"
mv "$work/out" "$image"
