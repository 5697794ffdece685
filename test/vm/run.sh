#!/bin/bash
# Compiles tests on the host and runs them in the guest. docs/development/vm.md lists the variables.
. "$(dirname "$0")/common.sh"

case $arch in
amd64)
	triple=x86_64-linux-gnu
	qemu=(qemu-system-x86_64 -M q35 -cpu Nehalem)
	qemu_package=qemu-system-x86 console=ttyS0
	;;
arm64)
	triple=aarch64-linux-gnu
	# With pointer authentication, in the form that is cheap to emulate.
	qemu=(qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off)
	qemu_package=qemu-system-arm console=ttyAMA0
	;;
esac
compiler_package=gcc
[[ $(uname -m) == "${triple%%-*}" ]] || compiler_package="gcc-${triple/_/-} libc6-dev-$arch-cross"
need "${qemu[0]}:$qemu_package" "$triple-gcc:$compiler_package" mke2fs:e2fsprogs git:git
"$here/image.sh" "$arch"
"$here/kernel.sh" "$arch" "$kernel"

cd "$top"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
job=$work/job
mkdir -p "$job"/{bin,tests,checkout} .cache
log=$top/.cache/vm-$arch-$kernel-console.log

# suites prints a package and a pattern on each line.
suites() {
	local arches kernels package pattern
	if [[ ${VM_PKGS:-} ]]; then
		for package in $VM_PKGS; do echo "$package ${VM_RUN:-.}"; done
		return
	fi
	while read -r arches kernels package pattern; do
		if [[ ,$arches, == *,$arch,* && ($kernels == all || ,$kernels, == *,$kernel,*) ]]; then echo "$package ${VM_RUN:-$pattern}"; fi
	done <"$here/suites"
}

export CGO_ENABLED=0 GOOS=linux GOARCH=$arch
go=${GO:-go}
suites | while read -r package pattern; do
	binary=${package//[.\/]/_}.test
	[[ -e $job/tests/$binary ]] || "$go" test -c -trimpath -vet=off -tags vm -o "$job/tests/$binary" "$package"
	echo "$binary $package $pattern"
done >"$job/plan"
[[ -s $job/plan ]] || die "nothing to run"

# The programs that test/lab would build.
"$go" build -trimpath -o "$job/bin/procwitness" ./cmd/procwitness
shopt -s nullglob
for source in testdata/*/*.c; do
	grep -q '^int main' "$source" || continue
	"$triple-gcc" -O2 -fomit-frame-pointer -pthread -o "$job/bin/$(basename "$source" .c)" "$source"
done
# A package that needs more lists the commands in a vm-fixtures.sh of its own.
suites | cut -d' ' -f1 | sort -u | while read -r package; do
	if [[ -e $package/vm-fixtures.sh ]]; then
		(cd "$package" && OUT=$job/bin CC=$triple-gcc GO=$go bash -eu vm-fixtures.sh)
	fi
done

{
	git ls-files -z --cached --others --exclude-standard
	[[ ! -d dist ]] || printf 'dist\0'
} | tar --null --ignore-failed-read -T - -c | tar -x -C "$job/checkout"
cp "$here"/guest/{boot,job} "$job/"
cp -r "$boot/lib/modules" "$job/"
echo "$top" >"$job/top"
echo "${VM_SKIP:-}" >"$job/skip"
[[ -z ${VM_RECORD:-} ]] || mkdir "$job/recordings"
chmod -R a+rX "$job"
mke2fs -q -t ext4 -O ^has_journal -d "$job" "$work/job.img" 4G >/dev/null
rm -r "$job"

options=("console=$console" panic=-1 loglevel=5 mitigations=off cryptomgr.notests no_timer_check
	systemd.show_status=error systemd.mask={systemd-binfmt.service,proc-sys-fs-binfmt_misc.automount})
# Emulated, so that it behaves the same on hosts with and without working KVM.
limit=${VM_TIMEOUT:-2400}
status=0
timeout --foreground --kill-after=10 "$limit" "${qemu[@]}" -accel tcg,thread=multi -m 2048 -smp 2 \
	-nodefaults -nic none -display none -no-reboot \
	-kernel "$boot/kernel" -initrd "$boot/initramfs" \
	-append "${options[*]}" \
	-drive "file=$image/root.img,format=raw,if=virtio,snapshot=on" \
	-drive "file=$work/job.img,format=raw,if=virtio,cache=unsafe" \
	-serial "file:$log" -device virtio-serial-pci -chardev file,id=out,path=/dev/stdout -device virtserialport,chardev=out \
	</dev/null | cat || status=$?

if [[ ${VM_RECORD:-} ]]; then
	debugfs -R "rdump recordings $work" "$work/job.img" 2>/dev/null
	for file in "$work"/recordings/*; do cp "$file" "$VM_RECORD/linux-$kernel-$arch-${file##*/}"; done
fi

case $status:$(grep -ao 'vm-job-status=[0-9]*' "$log" || true) in
0:*=0) echo "test-vm: $arch with Linux $kernel passed" ;;
0:*=*) die "$arch failed; the guest's console is in $log" ;;
124:* | 137:*) die "$arch did not finish in $limit s; the guest's console is in $log" ;;
*)
	tail -n 30 "$log" >&2
	die "the $arch guest ended without a result; its console is in $log"
	;;
esac
