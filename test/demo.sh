#!/bin/sh
# Makes processes that are really stuck, collects each, and releases it.
set -eu
procwitness=$1 hanglab=$2
work=$(mktemp -d)
# Closing descriptor 3 is what makes the lab undo its hang, and that happens even if this script is killed.
trap 'exec 3>&-; wait; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# show SCENARIO TITLE
show() {
	printf '\n==== %s\n\n' "$2"
	rm -f "$work/hold" "$work/ready"
	mkfifo "$work/hold" "$work/ready"
	"$hanglab" "$1" <"$work/hold" >"$work/ready" &
	exec 3>"$work/hold"
	if read -r line <"$work/ready"; then
		pid=${line#*\"target\":} && pid=${pid%%,*}
		echo "\$ procwitness collect $pid --output $1.json"
		status=0
		"$procwitness" --runtime-dir "$work" collect "$pid" --output "$work/$1.json" 3>&- || status=$?
		[ "$status" = 0 ] || [ "$status" = 3 ] || exit "$status" # 3: valid, and partial
		printf '\n$ procwitness verify --input %s.json\n' "$1"
		"$procwitness" verify --input "$work/$1.json"
	else
		echo "This machine cannot make that hang."
	fi
	exec 3>&-
	wait
}

show flock_cycle "Two processes, each waiting for the other's file lock"
show pipe_full "A writer whose reader has stopped reading"
if [ "$(id -u)" = 0 ]; then
	show mutex_cycle "Two threads, each waiting for the other's mutex"
	show mmap_lock "A process on which ps itself hangs"
	show chain "A lock, held by a writer to a pipe, read by a process on a dead FUSE mount"
else
	printf '\nRoot would add kernel stacks, and the hangs that need a mount: sudo make demo\n'
fi
