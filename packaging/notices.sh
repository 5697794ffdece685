#!/bin/bash
# Prints the licence notices of all that is linked into the program for one architecture.
. "$(dirname "$0")/common.sh"
export GOARCH=${1:?usage: notices.sh ARCH}

# notices DIR lists the notices in one directory.
notices() {
	find "$1/" -maxdepth 1 -type f -regextype egrep ! -name '*.go' \
		-iregex '.*/(licen[cs]e|copying|copyright|notice|patents)[^/]*' | sort
}

# quote TITLE FILE
quote() {
	printf '\n======== %s ========\n\n' "$1"
	cat "$2"
}

echo "procwitness contains the software below. The source of each module is at its path, in the version shown."

goroot=$("$go" env GOROOT)
# Distributions move Go's licence out of its tree. The libraries that it vendors have the same one.
licence=$goroot/LICENSE
[[ -e $licence ]] || licence=$goroot/src/vendor/golang.org/x/net/LICENSE
quote "The Go runtime and standard library, $("$go" env GOVERSION)" "$licence"

format='{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}	{{.Dir}}	{{$.Dir}}{{end}}{{end}}'
packages=$("$go" list -deps -f "$format" ./cmd/procwitness | sort)
declare -A seen
while IFS=$'\t' read -r module root dir; do
	# Code that a module took from elsewhere has its notice beside it, or in a directory above.
	folders=()
	for (( ; ${#dir} >= ${#root}; )); do
		[[ ${seen[$dir]:-} ]] || folders=("$dir" "${folders[@]}")
		seen[$dir]=1 dir=${dir%/*}
	done
	for folder in "${folders[@]}"; do
		mapfile -t files < <(notices "$folder")
		[[ $folder != "$root" || ${#files[@]} -gt 0 ]] || die "$module has no licence file"
		for file in "${files[@]}"; do quote "$module: ${file#"$root"/}" "$file"; done
	done
done <<<"$packages"
