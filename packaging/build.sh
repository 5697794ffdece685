#!/bin/bash
# Builds the .deb, the .rpm and the tarball of one architecture in dist/. `make package` runs it.
set -euo pipefail
cd "$(dirname "$0")/.."
nfpm=$1 arch=$2 go=${GO:-go}
umask 022

# A tag such as v1.2.0 gives its version. Any other commit sorts after its tag, by time.
describe() {
	local tag
	if tag=$(git describe --tags --match 'v[0-9]*' --exact-match 2>/dev/null); then
		echo "${tag#v}"
		return
	fi
	tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null || echo 0.0.0)
	echo "${tag#v}+$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).$(git rev-parse --short HEAD 2>/dev/null || echo devel)"
}
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
version=${VERSION:-$(describe)}
version=${version#v}

stage=dist/stage share=dist/stage/usr/share
rm -rf "$stage"
trap 'rm -rf "$stage" dist/manual' EXIT
mkdir -p "$stage/usr/bin" "$share"/{man/man1,doc/procwitness,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}

export CGO_ENABLED=0 GOOS=linux
flags=(-trimpath -ldflags "-X $("$go" list -m)/internal/version.release=$version")
GOARCH=$arch "$go" build "${flags[@]}" -o "$stage/usr/bin/procwitness" ./cmd/procwitness
GOARCH=$("$go" env GOHOSTARCH) "$go" build "${flags[@]}" -tags manual -o dist/manual ./cmd/procwitness

dist/manual manual "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
dist/manual completion bash >"$share/bash-completion/completions/procwitness"
dist/manual completion zsh >"$share/zsh/site-functions/_procwitness"
dist/manual completion fish >"$share/fish/vendor_completions.d/procwitness.fish"
install -Dm644 -t "$stage/usr/lib/systemd/system" systemd/procwitness.{service,socket}
install -Dm644 systemd/procwitness.sysusers "$stage/usr/lib/sysusers.d/procwitness.conf"
install -Dm644 systemd/config.toml "$stage/etc/procwitness/config.toml"
install -Dm644 contrib/prometheus/alerts.yml "$share/procwitness/prometheus-alerts.yml"
shopt -s nullglob
cp -r docs README* LICENSE* "$share/doc/procwitness/"
chmod -R u=rwX,go=rX "$stage"

for format in deb rpm; do
	PACKAGE_ARCH=$arch PACKAGE_VERSION=$version "$nfpm" package --config packaging/nfpm.yaml --packager "$format" --target dist/
done
name=procwitness-$version-linux-$arch
tar -C "$stage" --transform "s|^\.|$name|" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c . | gzip -n >"dist/$name.tar.gz"
echo "created tarball: dist/$name.tar.gz"
