package mcp

import "github.com/procwitness/procwitness/evidence"

// task is a thread or a task as its language runtime knows it.
type task struct {
	PID     int      `json:"pid"`
	TID     int      `json:"tid,omitzero"`
	Name    string   `json:"name,omitzero"`
	Count   int      `json:"count"` // of the tasks that it stands for
	Waits   string   `json:"waits,omitzero"`
	Remark  string   `json:"remark,omitzero"`
	Holders []string `json:"holders,omitempty"` // the names of the tasks of its process that it waits for
	Place   string   `json:"place,omitzero"`    // the innermost frame of the program's own code
	Frames  []string `json:"frames,omitempty"`  // the innermost, innermost first; the facts of process.runtime have all
}

func tasksOf(b *evidence.Bundle, pid int) (tasks []task) {
	const maxFrames, maxHolders = 24, 8
	for _, p := range processesOf(b, pid) {
		facts := b.Runtime(p.PID)
		if facts == nil {
			continue
		}
		names := make(map[uint64]string, len(facts.Tasks))
		for _, t := range facts.Tasks {
			names[t.ID] = t.Name
		}
		for _, t := range facts.Tasks {
			one := task{PID: p.PID, TID: t.TID, Name: t.Name, Count: t.Count, Waits: t.Waits, Remark: t.Remark, Place: facts.Place(t)}
			for _, h := range t.Holders[:min(len(t.Holders), maxHolders)] {
				if h.PID == 0 && names[h.Task] != "" {
					one.Holders = append(one.Holders, names[h.Task])
				}
			}
			frames := facts.Frames(t)
			for _, f := range frames[:min(len(frames), maxFrames)] {
				one.Frames = append(one.Frames, f.String())
			}
			tasks = append(tasks, one)
		}
	}
	return tasks
}
