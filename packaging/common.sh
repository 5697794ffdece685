# What the scripts here share. They run at the top of the checkout.
set -euo pipefail
shopt -s inherit_errexit nullglob
cd "$(dirname "${BASH_SOURCE[0]}")/.."
umask 022
export LC_ALL=C CGO_ENABLED=0 GOOS=linux
go=${GO:-go}

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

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

# build ARCH FILE [FLAG...] builds the program.
build() {
	GOARCH=$1 "$go" build -trimpath -ldflags "-X $("$go" list -m)/internal/version.release=$version" \
		-o "$2" "${@:3}" ./cmd/procwitness
}

# pack ARGUMENT... writes a .tar.gz that depends only on the names, modes and contents of its files.
pack() {
	tar --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -c "$@" | gzip -n
}
