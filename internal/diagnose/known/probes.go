package known

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

type probe struct{ calls, paths []string }

// probes are the calls that libraries make in passing, and whose failure they ignore. A row takes both the call and its
// path, so that a program which waits for such a file in another way is still seen to.
var probes = []probe{
	// glibc: time/tzfile.c, resolv/resolv_conf.c and nss/nss_database.c look for changes. Shells look at their folder.
	{[]string{"*stat*"}, []string{"/etc/localtime", "/usr/share/zoneinfo/*", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/hosts", "/", "."}},
	// glibc: the same files, elf/dl-cache.c and intl/loadmsgcat.c. Runtimes read their own limits.
	{[]string{"open*"}, []string{
		"/etc/localtime", "/usr/share/zoneinfo/*", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/hosts", "/etc/ld.so.cache",
		"/usr/share/locale*", "/usr/lib/locale/*", "/run/systemd/userdb*", "/sys/fs/cgroup/*", "/proc/self/*",
	}},
	// glibc's elf/rtld.c, libselinux's src/init.c, and sd_booted(3).
	{[]string{"*access*", "statfs*"}, []string{"/etc/ld.so.*", "/etc/selinux/config", "/sys/fs/selinux", "/selinux", "/run/systemd/system/"}},
	// nscd(8), syslog(3), uuidd(8), nss-systemd(8), nss-resolve(8), sd_journal_print(3) and sd_notify(3).
	{[]string{"connect"}, []string{
		"/var/run/nscd/socket", "/run/nscd/socket", "/dev/log", "/var/run/uuidd/request", "/run/uuidd/request",
		"/run/systemd/userdb/*", "/run/systemd/resolve/*", "/run/systemd/journal/*", "/run/systemd/notify",
	}},
}

// IsProbe reports whether a call is one that a library makes in passing. It says nothing of what the program wants.
func IsProbe(try *observe.Try) bool {
	return slices.ContainsFunc(probes, func(row probe) bool {
		return Match(try.Call, row.calls...) && Match(cmp.Or(try.Path, try.Address), row.paths...)
	})
}
