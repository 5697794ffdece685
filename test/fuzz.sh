#!/bin/sh
# Runs every fuzz target in turn, each for the given time.
set -eu
grep -r --include='*_test.go' -oE '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=: read -r file match; do
	echo "${file%/*} ${match#func }"
	"${GO:-go}" test -run '^$' -fuzz "^${match#func }\$" -fuzztime "$1" "${file%/*}" | tail -n 20 | grep -v '^fuzz:' | tee /dev/stderr | grep -q '^ok'
done
