package collector

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

func parseConnection(text string) (pid, fd int, err error) {
	left, right, _ := strings.Cut(text, ":")
	p, err1 := strconv.ParseUint(left, 10, 31)
	f, err2 := strconv.ParseUint(right, 10, 31)
	if err1 != nil || err2 != nil || p == 0 {
		return 0, 0, invalid(fmt.Sprintf("a connection is PID:FD, as in 812:7, not %.40q", text))
	}
	return int(p), int(f), nil
}

// connection collects a TCP connection, with the process that has it open as a related one.
func (j *job) connection(request Request) (*evidence.Bundle, error) {
	pid, fd, err := parseConnection(request.Connection)
	if err != nil {
		return nil, err
	}
	a := j.newAssembly(j.host.Subject)
	pin, err := j.pin(pid, request.ExpectStartTicks)
	if pin == nil {
		return nil, err
	}
	defer pin.Close()
	if err != nil {
		return a.unidentified(pin.Process, observe.OutcomeOf(err)), nil
	}
	session, reader := j.newReader()
	target := reader.Target(j.reading, pin)
	defer target.Close()
	socket, reading, problem := reader.Connection(j.reading, target, fd)
	a.bundle.LeakedHelpers = session.Close()
	if problem != "" {
		return nil, noTarget(fmt.Sprintf("descriptor %d of PID %d %s", fd, pid, evidence.EscapeText(problem)))
	}
	pin.Recheck(j.closing, nil)

	b, p := a.bundle, pin.Process
	if p.Raced && reading.IsOK() { // the descriptor may have been another program's
		reading.Outcome = p.Readings.Outcome(observe.Recheck)
	}
	again := "procwitness collect --connection " + request.Connection
	b.Related = []evidence.Related{{Process: processOf(p.Identity), BootID: j.host.Subject.BootID, Recheck: p.Readings.Outcome(observe.Recheck).Status}}
	a.addSurface(reading)
	a.addReadings(p, "@"+strconv.Itoa(pid))
	j.name([]surfaces.Listed{listedOf(p.Identity)})
	a.addContainers(&j.names, nil)
	a.finish()
	if !reading.IsOK() { // without its addresses there is no stream to be the subject
		a.setUniverse("connection="+request.Connection, new(1), 0, reading.Outcome, observe.Connection)
		explain.ConcludeWith(evidence.KindUnclassified, "The connection "+request.Connection+" could not be read: "+reading.Detail, again, b)
		return b, nil
	}
	// A socket's cookie is never reused within one boot, as its addresses and its inode are.
	b.Subject = evidence.Subject{
		Kind: evidence.SubjectNetworkStream, Source: socket.Local, Destination: socket.Remote, Protocol: socket.Protocol,
		FlowID: fmt.Sprintf("%s/%x", j.host.Subject.BootID, socket.Cookie),
	}
	a.setUniverse("connection="+request.Connection, new(1), 1, observe.OK, observe.Connection)
	explain.ConcludeConnection(socket, again, b)
	return b, nil
}
