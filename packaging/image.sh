#!/bin/bash
# Builds the OCI archive for both architectures in dist/, and the chart that runs it. `make image` runs it.
. "$(dirname "$0")/common.sh"

# Helm demands this form.
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$ ]] ||
	die "VERSION is '$version'; it must be like 1.2.3 or 1.2.3-rc.1"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p dist
GOARCH=$("$go" env GOHOSTARCH) "$go" -C packaging/oci build -o "$stage/oci" .

roots=()
for arch in amd64 arm64; do
	root=$stage/$arch doc=$stage/$arch/usr/share/doc/procwitness
	mkdir -p "$doc" "$root/etc/ssl/certs"
	build $arch "$root/usr/bin/procwitness"
	packaging/notices.sh $arch >"$doc/THIRD-PARTY-NOTICES"
	for file in LICENSE*; do cp "$file" "$doc/"; done
	# For a webhook or object storage behind HTTPS.
	"$stage/oci" authorities >"$root/etc/ssl/certs/ca-certificates.crt"
	cat >>"$doc/THIRD-PARTY-NOTICES" <<-END

		======== /etc/ssl/certs/ca-certificates.crt ========

		These are the authorities of Mozilla's NSS, which is under the Mozilla Public License 2.0
		(https://mozilla.org/MPL/2.0/). They were taken from the module
		$("$go" -C packaging/oci list -m golang.org/x/crypto/x509roots/fallback).
	END
	roots+=("$arch=$root")
done

# A tag cannot hold a plus sign. The chart replaces it in the same way.
image=dist/procwitness-$version.oci.tar label=org.opencontainers.image
"$stage/oci" build -out "$image" -name localhost/procwitness -tag "${version/+/_}" -created "$SOURCE_DATE_EPOCH" \
	-entrypoint procwitness -cmd daemon \
	-label "$label.title=procwitness" -label "$label.description=Evidence about stuck Linux processes" \
	-label "$label.version=$version" -label "$label.revision=$(git rev-parse HEAD 2>/dev/null || echo unknown)" \
	-label "$label.source=https://$("$go" list -m)" \
	"${roots[@]}"
echo "created image: $image"

cp -rL charts/procwitness "$stage/"
sed -i -E "s/^(version|appVersion): .*/\1: \"$version\"/" "$stage/procwitness/Chart.yaml"
pack -C "$stage" --mode=u=rwX,go=rX procwitness >"dist/procwitness-$version.chart.tgz"
echo "created chart: dist/procwitness-$version.chart.tgz"
