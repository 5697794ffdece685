#!/bin/sh
# dpkg passes "remove", and rpm 0, unless this is an upgrade.
set -e
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0
if [ -d /run/systemd/system ]; then
	systemctl stop procwitness.socket procwitness.service || true
fi
# dpkg keeps the choice until a purge, as it keeps the config.
if [ "$1" = 0 ] && command -v systemctl >/dev/null; then
	systemctl --quiet disable procwitness.service || true
fi
