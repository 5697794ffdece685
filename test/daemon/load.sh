#!/bin/bash
# Runs real, healthy load for $1 seconds: a parallel build, pgbench, nginx under wrk, idle JVMs and idle shells.
# Run it in PID, mount and network namespaces of its own, which take its servers and its files away with them.
set -euo pipefail
seconds=$1
source=$PWD/../../testdata/hanglab/hanglab.c
postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1)
ip link set lo up
mount -t tmpfs -o mode=1777 load /mnt
cd /mnt
as_nobody() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }

as_nobody "$postgres/initdb" -A trust --no-sync -D db >/dev/null
as_nobody "$postgres/pg_ctl" -D db -l db/log -o '-k /mnt' -w start >/dev/null
as_nobody pgbench -h /mnt -i -q -s 2 postgres 2>/dev/null

echo hello >index.html
cat >nginx.conf <<-'END'
	worker_processes 2;
	pid nginx.pid;
	events {}
	http { access_log off; server { listen 127.0.0.1:8080; root /mnt; } }
END
nginx -p /mnt -c nginx.conf -e nginx.log

cat >Idle.java <<-'END'
	import java.util.concurrent.*;
	public class Idle {
		public static void main(String[] args) throws Exception {
			ExecutorService pool = Executors.newFixedThreadPool(4);
			for (int i = 0; i < 8; i++) pool.submit(() -> {});
			new java.net.ServerSocket(0).accept();
		}
	}
END
idle=()
for _ in 1 2; do
	java Idle.java &
	idle+=($!)
	script -qc 'bash --norc -i' /dev/null < <(sleep $((seconds + 60))) >/dev/null &
	idle+=($!)
done

printf 'all: a.o b.o c.o d.o e.o f.o\na.o b.o c.o d.o e.o f.o:\n\t$(CC) -O2 -pipe -c -o $@ %s\n' "$source" >Makefile
build() {
	for ((end = SECONDS + seconds, builds = 0; SECONDS < end; builds++)); do MAKEFLAGS='' make -sB -j4; done
	echo "builds: $builds"
}
build &
work=($!)
as_nobody pgbench -h /mnt -c 4 -j 2 -T "$seconds" postgres 2>&1 | grep '^tps' &
work+=($!)
wrk -t 1 -c 16 -d "${seconds}s" http://127.0.0.1:8080/ | grep '^Requests/sec' &
work+=($!)
for pid in "${work[@]}"; do wait "$pid"; done
# This fails if one of them has not lasted.
for pid in "${idle[@]}"; do kill -0 "$pid"; done
