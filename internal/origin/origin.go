// Package origin tells what the collector wrote into a bundle from what its user added. The format has no field for
// that, so it goes by names. It imports nothing of procwitness, and builds on every system.
package origin

import (
	"slices"
	"strings"
)

// The surfaces that a follow-up adds, and the claim that rests on them.
const (
	FollowUp = "follow_up.causes"
	Control  = "follow_up.control"
	Absent   = "follow_up.absent"
)

// Webhook is the surface in which the daemon keeps an alert that it received.
const Webhook = "alertmanager.webhook"

// Surface reports whether a surface is one that the collector reads.
func Surface(id, authority string) bool {
	return Reserved(id) || inFamily(id, "host", "net") && slices.Contains([]string{"kernel", "collector", "container runtime"}, authority)
}

// Reserved reports whether an ID is in a family of surfaces that is the collector's alone.
func Reserved(id string) bool {
	return inFamily(id, "identity", "thread", "process", "cgroup", "engine", "follow_up")
}

// Claim reports whether a claim is one that the collector makes.
func Claim(id string) bool {
	return slices.Contains([]string{"identity", "verdict", "threads", "connection"}, id) ||
		inFamily(id, "wait", "kernel_log", "follow_up")
}

// Operator is the owner of the unknowns that the collector raises on a host.
func Operator(host string) string { return "the operator of " + host }

// Unknown reports whether an unknown is one that the collector raised.
func Unknown(owner string) bool { return strings.HasPrefix(owner, Operator("")) }

func inFamily(id string, families ...string) bool {
	family, _, dotted := strings.Cut(id, ".")
	return dotted && slices.Contains(families, family)
}
