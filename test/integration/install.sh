#!/bin/sh
# Install the programs that the integration tests run, and link them into DIR/bin. With "node", install those
# of the test VM's Kubernetes node instead.
#
# Nothing is written outside DIR, no service is started and root is not needed. A program that is
# already on PATH is used as it is, but for the VM, which the host's own may not fit.
set -eu

SEAWEEDFS=seaweedfs=4.18
DUCKDB=duckdb-cli=1.5.1
KUBERNETES=1.34.3
HELM=kubernetes-helm=4.2.0
ETCD=etcd=3.4.16
PROMETHEUS_OPERATOR=github.com/prometheus-operator/prometheus-operator@v0.92.0

die() {
	echo "install.sh: $*" >&2
	exit 1
}

case $#:${2:-} in 1: | 2:node) set=${2:-} ;; *) die "usage: install.sh DIR [node]" ;; esac
mkdir -p "$1/bin"
dir=$(cd "$1" && pwd -P)

# A copy in DIR does not count here: its stamp decides, so that a changed pin takes effect.
on_path() {
	[ "$set" != node ] || return 1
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
	for program; do ln -sf "$(find "$root" -path "*bin/$program" -type f)" "$dir/bin/"; done
}

# conda PACKAGE=VERSION PROGRAM... installs a package of conda-forge.
conda() {
	package=$1
	shift
	on_path "$@" && return
	root=$dir/$(echo "$package" | tr = -)
	if [ ! -e "$root/.done" ]; then
		command -v micromamba >/dev/null ||
			die "micromamba is not on PATH, and is needed to install $package from conda-forge. Install micromamba, or put $* on PATH"
		echo "Fetching $package"
		rm -rf "$root"
		micromamba create --quiet --yes --root-prefix "$dir/mamba" --prefix "$root" \
			--override-channels --channel conda-forge "$package" || die "could not install $package"
		touch "$root/.done"
	fi
	for program; do ln -sf "$root/bin/$program" "$dir/bin/"; done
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

conda "$HELM" helm
if [ "$set" = node ]; then
	# These are only copied into the test VM. On a host, the kubelet would rewrite sysctls.
	conda "kubernetes-server=$KUBERNETES" kubelet
	debian containerd containerd containerd-shim-runc-v2 ctr
	debian runc runc
	exit
fi
debian prometheus prometheus promtool
debian prometheus-alertmanager prometheus-alertmanager amtool
wrap_alertmanager
conda "$SEAWEEDFS" weed
conda "$DUCKDB" duckdb
conda "$ETCD" etcd
conda "kubernetes-server=$KUBERNETES" kube-apiserver

# The real definitions of PodMonitor and PrometheusRule come with the operator's Go module.
operator=$(cd "$dir" && "${GO:-go}" mod download -json "$PROMETHEUS_OPERATOR" | sed -n 's/.*"Dir": "\(.*\)".*/\1/p')
[ -n "$operator" ] || die "could not download $PROMETHEUS_OPERATOR"
ln -sfn "$operator/example/prometheus-operator-crd" "$dir/crds"
