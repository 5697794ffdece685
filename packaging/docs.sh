#!/bin/bash
# Copies the manual into a directory, with every file of the checkout that it links to.
out=$(realpath -m "${1:?usage: docs.sh DIR}")
. "$(dirname "$0")/common.sh"

# links PAGE prints what a page links to in the checkout, as paths from its top.
links() {
	local link
	{ grep -oE '\]\([^):#]+[)#]' "$1" || true; } | while read -r link; do
		realpath -ms --relative-to=. "$(dirname "$1")/${link:2:-1}"
	done
}

mkdir -p "$out"
queue=(docs README* CHANGELOG* LICENSE*)
while ((${#queue[@]})); do
	path=${queue[0]} queue=("${queue[@]:1}")
	# A link to something that does not exist is for the tests to report.
	[[ $path != ..* && -e $path && ! -e $out/$path ]] || continue
	cp -rL --parents --no-preserve=mode "$path" "$out"
	while read -r page; do
		mapfile -t -O "${#queue[@]}" queue < <(links "$page")
	done < <(find "$path" -name '*.md')
done
