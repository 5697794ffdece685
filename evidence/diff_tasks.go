package evidence

// TaskChange is a thread or a task of a language runtime in either bundle, with its place in the program.
type TaskChange struct {
	ID          uint64 `json:"id,string"`
	TID         int    `json:"tid,omitzero"`
	Name        string `json:"name,omitzero"`
	Change      Change `json:"change"`
	PlaceBefore string `json:"place_before,omitzero"`
	PlaceAfter  string `json:"place_after,omitzero"`
}

// tasks compares the tasks of the subject. It comes after the threads, which can show that one stood still.
func (d *Diff) tasks(earlier, later *view) {
	then, now := valueOf(earlier.Runtime(earlier.Subject.PID)), valueOf(later.Runtime(later.Subject.PID))
	threads := make(map[int]Change, len(d.Threads))
	for _, t := range d.Threads {
		threads[t.TID] = t.Change
	}
	for was, is := range pairs(then.Tasks, now.Tasks, func(t *Task) uint64 { return t.ID }) {
		task := either(is, was)
		c := TaskChange{ID: task.ID, TID: task.TID, Name: task.Name, Change: ChangeUndetermined}
		c.PlaceBefore, c.PlaceAfter = then.Place(valueOf(was)), now.Place(valueOf(is))
		switch {
		case task.OwnsThread && threads[task.TID] != "":
			c.Change = threads[task.TID]
		case is == nil || later.raced(): // another may stand for it now
			c.Change = ChangeNotObserved
		case was == nil:
			c.Change = ChangeFirstObserved
		case differ(c.PlaceBefore, c.PlaceAfter):
			c.Change = ChangeMoved
		}
		d.Tasks = append(d.Tasks, c)
	}
}
