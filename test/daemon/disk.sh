#!/bin/bash
# Guards a small ext4 filesystem under the directory $1. Run it with `unshare -m`, so that the mount
# is private. It obeys "freeze" and "thaw" on standard input, and thaws when that closes or is
# silent for two minutes.
set -eu
trap '' INT TERM HUP PIPE
mkdir "$1/mnt"
truncate -s 16M "$1/image"
mkfs.ext4 -q -m 0 "$1/image"
mount -o loop "$1/image" "$1/mnt"
# Freezing a directory that is not a mount point would freeze the filesystem around it.
mountpoint -q "$1/mnt"
trap 'fsfreeze -u "$1/mnt" 2>/dev/null || true' EXIT
echo ok
while read -r -t 120 order; do
	case $order in
	freeze) fsfreeze -f "$1/mnt" ;;
	thaw) fsfreeze -u "$1/mnt" ;;
	esac
	echo ok
done
