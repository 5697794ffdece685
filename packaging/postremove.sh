#!/bin/sh
# The stored evidence and the host key stay in /var/lib/procwitness, even after a purge.
set -e
if [ "$1" = purge ]; then
	rm -f /etc/systemd/system/multi-user.target.wants/procwitness.service /etc/systemd/system/sockets.target.wants/procwitness.socket
fi
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
