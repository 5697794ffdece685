#!/bin/bash
# Builds the .deb, the .rpm and the tarball of one architecture in dist/. `make package` runs it.
. "$(dirname "$0")/common.sh"
nfpm=$1 arch=$2

stage=dist/stage share=dist/stage/usr/share
rm -rf "$stage"
trap 'rm -rf "$stage" dist/manual' EXIT
mkdir -p "$stage/usr/bin" "$share"/{man/man1,doc/procwitness,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}

build "$arch" "$stage/usr/bin/procwitness"
build "$("$go" env GOHOSTARCH)" dist/manual -tags manual

dist/manual manual "$share/man/man1"
gzip -9n "$share"/man/man1/*.1
dist/manual completion bash >"$share/bash-completion/completions/procwitness"
dist/manual completion zsh >"$share/zsh/site-functions/_procwitness"
dist/manual completion fish >"$share/fish/vendor_completions.d/procwitness.fish"
install -Dm644 -t "$stage/usr/lib/systemd/system" systemd/procwitness.{service,socket}
install -Dm644 systemd/procwitness.sysusers "$stage/usr/lib/sysusers.d/procwitness.conf"
install -Dm644 systemd/config.toml "$stage/etc/procwitness/config.toml"
install -Dm644 contrib/prometheus/alerts.yml "$share/procwitness/prometheus-alerts.yml"
packaging/docs.sh "$share/doc/procwitness"
packaging/notices.sh "$arch" >"$share/doc/procwitness/THIRD-PARTY-NOTICES"
chmod -R u=rwX,go=rX "$stage"

for format in deb rpm; do
	PACKAGE_ARCH=$arch PACKAGE_VERSION=$version "$nfpm" package --config packaging/nfpm.yaml --packager "$format" --target dist/
done
name=procwitness-$version-linux-$arch
pack -C "$stage" --transform "s|^\.|$name|" . >"dist/$name.tar.gz"
echo "created tarball: dist/$name.tar.gz"
