package explain

import (
	"cmp"
	"strconv"
)

// lingering names the threads that keep a process from exiting. That is a batch job's hang, and how a server runs.
func (t *teller) lingering() string {
	const mostNamed = 3
	var names []string
	count := 0
	for i := range t.subject.Runtime.Tasks {
		task := &t.subject.Runtime.Tasks[i]
		if !task.Lingers {
			continue
		}
		if count++; count <= mostNamed {
			name := cmp.Or(task.Name, strconv.Itoa(task.TID))
			if frame := task.OwnFrame(); !frame.Library {
				name += around(" in ", sourcePlace(frame), "")
			}
			names = append(names, name)
		}
	}
	if count == 0 || t.Seed.TID != 0 {
		return ""
	}
	if count > mostNamed {
		names = append(names, plural(count-mostNamed, "other thread"))
	}
	return "; its main function has returned, and it is kept from exiting by " + enumerate(names, "and")
}
