package collector

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/watch"
	"github.com/procwitness/procwitness/surfaces"
)

// look is one that is under way.
type look struct {
	*looks
	ctx   context.Context
	world *observe.World
	order watch.Order
	first bool // a process had to be pinned
	// done is when the last read ended, and rechecked has the peers whose descriptors it has read.
	done      time.Duration
	rechecked map[int]bool
}

// take looks at a process, and at those for which it waits. It returns nothing if the process is gone.
func (l *looks) take(ctx context.Context, order watch.Order, name string) (found *watch.Look, cost time.Duration, first bool) {
	ctx, cancel := context.WithTimeout(ctx, l.options.Timeout)
	defer cancel()
	ownBefore := procfile.CPUTime(os.Getpid())
	for _, one := range l.lanes {
		l.leaks = append(l.leaks, one.session.Leaks()...)
		one.session.Renew(l.options.SurfaceTimeout, time.Now().Add(l.options.Timeout+time.Second))
	}
	for pid, p := range l.pinned {
		if time.Since(p.since) > keepPinned || pid == order.PID && p.name != "" && p.name != name {
			l.drop(pid)
		}
	}
	k := &look{looks: l, ctx: ctx, order: order, world: observe.NewWorld(observe.Host{Holdings: l.holdings}), rechecked: map[int]bool{}}
	k.world.Collector, k.world.Outputs, k.world.Seeds = os.Getpid(), outputs(), []observe.Seed{{PID: order.PID}}
	if l.holdings != nil {
		k.world.Readings.Put(l.searched)
	}
	if p := k.read(order.PID, surfaces.RefreshOrder{Brief: order.Brief, Running: order.Running, TIDs: order.TIDs}); p != nil {
		p.name = name
		found = k.judge(p, order.Brief && !k.first)
	}
	l.holdings = k.world.Holdings
	if l.config.LeakBudget < slotsToKeepOne {
		l.leaks = append(l.leaks, l.lanes[0].session.Close()...)
	}
	helpers := max(l.helpersCPU(), l.helpersUsed)
	cost, l.helpersUsed = procfile.CPUTime(os.Getpid())-ownBefore+helpers-l.helpersUsed, helpers
	l.leaks = slices.CompactFunc(l.leaks, func(x, y evidence.LeakedHelper) bool { return x.PID == y.PID })
	l.leaks = l.leaks[:min(len(l.leaks), maxLeakBudget)]
	return found, cost, k.first
}

func (k *look) pin(pid int) *pinned {
	pin, err := k.direct.Pin(k.ctx, k.host, pid, k.options.SurfaceTimeout)
	if thread, ok := errors.AsType[*identity.ThreadError](err); ok {
		k.world.Leaders[pid] = thread.PID
	}
	if pin == nil {
		return nil
	} else if err != nil {
		pin.Close()
		return nil
	}
	if len(k.pinned) >= maxPinned {
		k.drop(slices.MinFunc(slices.Collect(maps.Values(k.pinned)), func(x, y *pinned) int { return x.at.Compare(y.at) }).PID)
	}
	k.pinned[pid] = &pinned{Target: k.lanes[0].reader.Target(k.ctx, pin), since: time.Now(), throttled: map[string]uint64{}}
	k.first = true
	return k.pinned[pid]
}

// read adds a process to the look. Its pin stays bound to it, so a process that has ended has no threads.
func (k *look) read(pid int, order surfaces.RefreshOrder) *pinned {
	k.world.Processes[pid] = nil
	p := k.pinned[pid]
	if p == nil {
		if p, order.Brief = k.pin(pid), false; p == nil {
			return nil
		}
	}
	for _, other := range k.pinned {
		if other != p {
			order.Others = append(order.Others, other.Target)
		}
	}
	order.EBPF = k.useEBPF
	exe := p.ExePath
	p.Refreshed, p.at = k.laneOf(p.Target).reader.Refresh(k.ctx, k.world, p.Target, order), time.Now()
	if len(p.Threads) == 0 || exe != "" && exe != p.ExePath {
		k.drop(pid)
		return nil
	}
	k.world.Processes[pid], k.rechecked[pid], k.done = p.Process, true, surfaces.Now().Monotonic
	k.noteGaps(p)
	return p
}

// noteGaps keeps the first few reads that were refused, which say why time was not seen.
func (k *look) noteGaps(p *pinned) {
	for _, reading := range p.Readings {
		refused := reading.Status == evidence.StatusPermissionDenied || reading.ID == observe.RuntimeTasks && reading.Status == evidence.StatusUnsupported
		if refused && p.PID == k.world.Seeds[0].PID && len(k.gaps) < maxLookGaps {
			k.gaps.Put(observe.Reading{ID: observe.RelatedID(reading.ID, p.PID), Source: reading.Source, Outcome: reading.Outcome})
		}
	}
}

// judge reads what the rules lack, and the processes that the waits lead to.
func (k *look) judge(p *pinned, brief bool) *watch.Look {
	for round := 0; ; round++ {
		k.world.Clock = surfaces.Now()
		analysis := diagnose.Analyse(k.world)
		activities := analysis.Activities(analysis.Node(p.PID))
		if !slices.ContainsFunc(activities, func(one diagnose.Activity) bool { return one.Wants == waits.End && k.follows(one) }) {
			analysis.Needs.Drop(observe.Children)
		}
		if brief || round == maxLookRounds || !k.readNeeds(analysis.Needs) && !k.readHolders(p, diagnose.LoadOf(analysis.Node(p.PID)), activities) {
			return k.report(analysis, p, activities, brief)
		}
	}
}

func (k *look) readNeeds(needs *observe.Needs) bool {
	needs.Drop(observe.Holders)
	targets := map[int]*surfaces.Target{}
	for pid, p := range k.pinned {
		targets[pid] = p.Target
	}
	reads := slices.DeleteFunc(needs.Reads, func(need *observe.Need) bool { return need.PID != 0 && targets[need.PID] == nil })
	if len(reads) == 0 {
		return false
	}
	k.lanes[0].reader.ReadAll(k.ctx, k.world, targets, reads)
	if needs.Has(observe.WaitMemory, observe.Locks, observe.KernelWaits) { // which name owners
		k.done = surfaces.Now().Monotonic
	}
	return true
}

// follows reports whether other processes are read for the sake of a wait. Each costs as much as the look itself.
func (k *look) follows(one diagnose.Activity) bool {
	return k.order.Peers || slices.Contains(k.order.TIDs, one.Waiter.TID)
}

// readHolders takes the next step towards the holders of what a process waits for, and reports whether there was one.
func (k *look) readHolders(p *pinned, load diagnose.Load, activities []diagnose.Activity) (more bool) {
	lost := false
	for _, one := range activities {
		ofRequest := one.Use == diagnose.Pausing && load.Unanswered > 0 && (load.Away || !one.IsMain())
		if !k.follows(one) || one.Use != diagnose.Blocked && one.Use != diagnose.Asking && !ofRequest {
			continue
		}
		for _, step := range append([]diagnose.Step{one.Step}, one.Chain...) {
			if step.Wait == nil {
				more = k.readHolder(p, step.Waiter.PID) || more
				continue
			}
			if holder := k.pinned[step.Waiter.PID]; step != one.Step && holder != nil && holder.Borrowed[step.Waiter.TID] {
				k.laneOf(holder.Target).reader.Stacks(k.ctx, holder.Target, []int{step.Waiter.TID}, &holder.Refreshed)
				delete(holder.Borrowed, step.Waiter.TID)
				more = true
			}
			for _, pid := range step.Wakers.Unread {
				more = k.readHolder(p, pid) || more
			}
			lost = lost || step.Wants >= waits.End && step.Wants != waits.Work && step.Cites(observe.Holders) && len(step.Wakers.Actors) == 0
		}
	}
	return more || lost && k.findHolders(p)
}

func (k *look) readHolder(waiter *pinned, pid int) bool {
	if _, tried := k.world.Processes[pid]; tried || len(k.world.Processes) > maxHolders {
		return false
	}
	waiter.peers = slices.Insert(slices.DeleteFunc(waiter.peers, func(known int) bool { return known == pid }), 0, pid)
	waiter.peers = waiter.peers[:min(len(waiter.peers), maxHolders)]
	k.read(pid, surfaces.RefreshOrder{Running: true})
	return true
}

// findHolders looks for the other end of a new connection: in those that had the last ones, and else in all the host.
func (k *look) findHolders(waiter *pinned) bool {
	reader := k.lanes[0].reader
	for _, pid := range waiter.peers {
		if p := k.pinned[pid]; p != nil && !k.rechecked[pid] {
			k.rechecked[pid] = true
			reader.Read(k.ctx, k.world, p.Target, observe.Need{Surface: observe.FDs})
			reader.UpdateHoldings(k.ctx, k.world, p.Target)
			return true
		}
	}
	if time.Now().Before(k.searchFrom) {
		return false
	}
	before := k.helpersCPU()
	reader.Read(k.ctx, k.world, nil, observe.Need{Surface: observe.Holders})
	k.searched, k.searchFrom = *k.world.Readings.Find(observe.Holders), time.Now().Add(max(k.helpersCPU()-before, time.Millisecond)*searchShare)
	return true
}
