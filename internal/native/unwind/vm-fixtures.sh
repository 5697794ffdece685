# Builds testdata/stacks/builds.txt for the test VM, which has no compiler.
cd ../../../testdata/stacks
while read -r name tool args; do
	[[ $name != a??64-* || $name == "$GOARCH"-* ]] || continue
	# shellcheck disable=SC2086 # args is a list of words
	case $tool in
	cc) "$CC" -o "$OUT/stacks-$name" $args ;;
	go) CGO_ENABLED=1 "$GO" build -buildvcs=false -o "$OUT/stacks-$name" $args ;;
	esac
done <builds.txt
