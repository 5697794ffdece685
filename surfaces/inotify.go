package surfaces

import (
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

var inotifyLimitsSource = source{
	id: observe.Inotify, from: "/proc/sys/fs/inotify", whyEmpty: "no_limit",
	read: func(rd *read) observe.Outcome {
		const instances, watches = "/proc/sys/fs/inotify/max_user_instances", "/proc/sys/fs/inotify/max_user_watches"
		files := rd.fetch(rd.ctx, nil, 0, rd.id, 64, instances, watches)
		rd.world.Inotify = observe.InotifyLimits{Instances: strings.TrimSpace(string(files[0].Data)), Watches: strings.TrimSpace(string(files[1].Data))}
		rd.out.Artifact = appendFile(appendFile(nil, instances, files[0].Data), watches, files[1].Data)
		return worse(files[0].Outcome, files[1].Outcome)
	},
}
