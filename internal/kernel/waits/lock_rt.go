package waits

import "slices"

// findRT follows the kernel's own record of the rt_mutex that a thread waits for. Under PREEMPT_RT every mutex and
// rwsem is built on one.
func (k *Kernel) findRT(s sleep, waiter uint64) (f found, ok bool) {
	base := k.word(waiter, "rt_mutex_waiter.lock")
	if k.word(waiter, "rt_mutex_waiter.task") != s.task {
		return f, false
	}
	f.mutex, f.rwsem = k.around(base, "mutex.rtmutex"), k.around(base, "rw_semaphore.rwbase.rtmutex")
	f.owner, f.queue = k.word(base, "rt_mutex_base.owner", "rt_mutex.owner")&^ownerFlags, k.queueRT(base)
	return f, slices.Contains(f.queue, s.task)
}

// findReadersRT finds the rwsem of a writer that has its rt_mutex, and waits for the readers to leave.
func (k *Kernel) findReadersRT(s sleep) (f found, ok bool) {
	const tooMany = 1 << 24
	for _, word := range s.innermost() {
		if !k.plain(word) {
			continue
		}
		for _, rwsem := range []uint64{word, k.around(word, "rw_semaphore.rwbase.rtmutex")} {
			base, readers := k.at(rwsem, "rw_semaphore.rwbase.rtmutex"), k.half(rwsem, "rw_semaphore.rwbase.readers")
			if readers > 0 && readers < tooMany && k.word(base, "rt_mutex_base.owner")&^ownerFlags == s.task {
				return found{rwsem: rwsem, readers: int(readers), queue: append([]uint64{s.task}, k.queueRT(base)...)}, true
			}
		}
	}
	return f, false
}

// queueRT returns the tasks in the tree of an rt_mutex, in order.
func (k *Kernel) queueRT(base uint64) (queue []uint64) {
	const deepest = 40
	left := 1 << 16
	var walk func(node uint64, depth int)
	walk = func(node uint64, depth int) {
		waiter := k.around(node, "rt_mutex_waiter.tree.entry", "rt_mutex_waiter.tree_entry")
		if left--; left < 0 || depth > deepest || k.word(waiter, "rt_mutex_waiter.lock") != base {
			return
		}
		k.progress()
		walk(k.word(node, "rb_node.rb_left"), depth+1)
		queue = append(queue, k.word(waiter, "rt_mutex_waiter.task"))
		walk(k.word(node, "rb_node.rb_right"), depth+1)
	}
	if base != 0 {
		walk(k.word(base, "rt_mutex_base.waiters.rb_root.rb_node", "rt_mutex.waiters.rb_root.rb_node"), 0)
	}
	return queue
}
