#!/bin/sh
# Install the programs that the integration tests run, and link them into DIR/bin.
#
# Nothing is written outside DIR, no service is started and root is not needed. A program that is
# already on PATH is used as it is.
set -eu

SEAWEEDFS=seaweedfs=4.18
DUCKDB=duckdb-cli=1.5.1

die() {
	echo "install.sh: $*" >&2
	exit 1
}

[ $# -eq 1 ] || die "usage: install.sh DIR"
mkdir -p "$1/bin"
dir=$(cd "$1" && pwd)

# A copy in DIR does not count here: its stamp decides, so that a changed pin takes effect.
on_path() {
	for program; do
		found=$(command -v "$program") || return 1
		case $found in "$dir"/*) return 1 ;; esac
	done
}

# private_apt runs apt-get on package lists of our own, as the system's may be absent or stale.
private_apt() {
	apt-get -qq -o Dir::State::Lists="$dir/apt/lists" -o Dir::Cache="$dir/apt/cache" \
		-o APT::Sandbox::User="$(id -un)" "$@"
}

# debian PACKAGE PROGRAM... unpacks the distribution's package without installing it.
debian() {
	package=$1
	shift
	on_path "$@" && return
	root=$dir/$package
	if [ ! -e "$root/.done" ]; then
		command -v apt-get >/dev/null || die "$* must be on PATH: there is no apt-get to fetch $package with"
		echo "Fetching $package"
		rm -rf "$root"
		mkdir -p "$root" "$dir/apt/lists/partial" "$dir/apt/cache"
		(
			cd "$root"
			apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package" 2>/dev/null ||
				{ private_apt update && private_apt download "$package"; }
		) || die "could not download $package"
		dpkg-deb -x "$root"/*.deb "$root"
		rm "$root"/*.deb
		touch "$root/.done"
	fi
	for program; do ln -sf "$root/usr/bin/$program" "$dir/bin/"; done
}

# conda PACKAGE=VERSION PROGRAM installs a package of conda-forge.
conda() {
	on_path "$2" && return
	root=$dir/$(echo "$1" | tr = -)
	if [ ! -e "$root/.done" ]; then
		command -v micromamba >/dev/null ||
			die "micromamba is not on PATH, and is needed to install $1 from conda-forge. Install micromamba, or put $2 on PATH"
		echo "Fetching $1"
		rm -rf "$root"
		micromamba create --quiet --yes --root-prefix "$dir/mamba" --prefix "$root" \
			--override-channels --channel conda-forge "$1" || die "could not install $1"
		touch "$root/.done"
	fi
	ln -sf "$root/bin/$2" "$dir/bin/"
}

# Debian's Alertmanager reads its templates from a fixed path under /usr/share. An unpacked copy is
# shown its own, in a mount namespace that nothing else shares.
wrap_alertmanager() {
	on_path prometheus-alertmanager amtool && return
	rm -f "$dir/bin/prometheus-alertmanager"
	cat >"$dir/bin/prometheus-alertmanager" <<-'END'
		#!/bin/sh
		usr=$(dirname "$0")/../prometheus-alertmanager/usr
		[ "$(id -u)" = 0 ] && user= || user=--map-root-user
		exec unshare $user --mount sh -c \
			'mount --bind "$0/share" /usr/share && exec "$0/bin/prometheus-alertmanager" "$@"' "$usr" "$@"
	END
	chmod +x "$dir/bin/prometheus-alertmanager"
}

debian prometheus prometheus promtool
debian prometheus-alertmanager prometheus-alertmanager amtool
wrap_alertmanager
conda "$SEAWEEDFS" weed
conda "$DUCKDB" duckdb
