#!/bin/sh
# dpkg passes "configure" and the version before; rpm passes how many versions are now installed.
set -e
case "$1:${2:-}" in
configure: | 1:) first=true ;;
configure:* | [2-9]:) first=false ;;
*) exit 0 ;;
esac

if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers procwitness.conf
elif ! getent group procwitness >/dev/null; then
	groupadd --system procwitness
fi

if $first && command -v systemctl >/dev/null; then
	systemctl --quiet enable procwitness.service || true
fi
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
# Debian's wrapper honours policy-rc.d.
invoke=$(command -v deb-systemd-invoke || echo systemctl)
if systemctl --quiet is-enabled procwitness.service || systemctl --quiet is-active procwitness.service; then
	"$invoke" restart procwitness.service || echo "procwitness did not start: see journalctl -u procwitness" >&2
fi
