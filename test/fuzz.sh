#!/bin/sh
# Runs every fuzz target in turn, each for the given time.
set -eu
grep -r --exclude-dir=.cache --include='*_test.go' -oE '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=: read -r file match; do
	echo "${file%/*} ${match#func }"
	# By default a run spends up to a minute on shrinking each input that reaches new code.
	"${GO:-go}" test -run '^$' -fuzz "^${match#func }\$" -fuzztime "$1" -fuzzminimizetime 10x "${file%/*}"
done
