# The image, the chart and the package under test, built as for a release.
top=../../..
make -s -C $top image VERSION=0.0.0-vm+1
mv $top/dist/procwitness-0.0.0-vm+1.oci.tar "$OUT/image.tar"
helm template procwitness $top/dist/procwitness-0.0.0-vm+1.chart.tgz -f values.yaml --kube-version 1.34.0 >"$OUT/chart.yaml"
rm $top/dist/procwitness-0.0.0-vm+1.chart.tgz
(cd ../service && bash -eu vm-fixtures.sh)

# The image of every other pod, and of each pod's sandbox.
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
mkdir "$root/tmp"
"$CC" -static -O2 -fomit-frame-pointer -pthread -o "$root/hanglab" $top/testdata/hanglab/hanglab.c
"$GO" -C $top/packaging/oci run . build -out "$OUT/lab.tar" -name localhost/lab -tag 1 \
	-entrypoint /hanglab -cmd --pause "$GOARCH=$root"

for program in kubelet containerd containerd-shim-runc-v2 ctr runc; do
	path=$(command -v $program) || { echo "$program is missing: run make test-kubernetes" >&2 && exit 1; }
	cp "$path" "$OUT/"
done
