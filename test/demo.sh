#!/bin/sh
# Makes processes that are really stuck, collects each, and releases it.
set -eu
procwitness=$(realpath "$1") hanglab=$2
work=$(mktemp -d)
# Closing descriptors 3 and 4 is what makes the lab undo its hang, and that happens even if this script is killed.
trap 'exec 3>&- 4>&-; wait; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# run ARGS prints a command and runs it. Exit 3 is a valid bundle that is partial.
run() {
	printf '\n$ procwitness %s\n' "$*"
	(cd "$work" && "$procwitness" --runtime-dir "$work" "$@" 3>&- 4>&-) || [ $? = 3 ]
}

# hold COMMAND... starts a hang that lasts until descriptor 3 closes, and sets pid from the line that it prints.
hold() {
	rm -f "$work/hold" "$work/ready"
	mkfifo "$work/hold" "$work/ready"
	"$@" <"$work/hold" >"$work/ready" 4>&- &
	exec 3>"$work/hold"
	read -r line <"$work/ready" || { echo "This machine cannot make that hang." && return 1; }
	pid=${line#*\"target\":} && pid=${pid%%[,\}]*}
}

release() {
	exec 3>&- 4>&-
	wait
}

# show TITLE COMMAND...
show() {
	printf '\n==== %s\n' "$1"
	shift
	if hold "$@"; then
		run collect "$pid" --output hang.json
		run verify hang.json
	fi
	release
}

printf '\n==== Two hangs at once, and no PID\n'
hold "$hanglab" flock_cycle && exec 4>&3
hold "$hanglab" pipe_full
sleep 2 # a wait that has only just begun is not called stuck
run triage
release

# Go is the one runtime that is sure to be here.
CGO_ENABLED=0 "${GO:-go}" build -trimpath -o "$work/bank" testdata/demo/bank.go
show "Inside a Go program: two goroutines, each waiting for the other's mutex" "$work/bank"
if command -v python3 >/dev/null; then
	show "Inside Python: two threads, each waiting for the other's lock" python3 testdata/demo/bank.py
fi
if [ "$(id -u)" = 0 ]; then
	show "A process on which ps itself hangs" "$hanglab" mmap_lock
	show "A lock, held by a writer to a pipe, read by a process on a dead FUSE mount" "$hanglab" chain
else
	printf '\nRoot would add kernel stacks, and the hangs that need a mount: sudo make demo\n'
fi
