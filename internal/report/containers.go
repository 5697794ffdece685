package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
)

func containerOf(p evidence.Party) evidence.Container {
	return evidence.Container{ID: p.ContainerID, Pod: p.Pod, Name: p.Container, Image: p.Image}
}

// containerWords is "pod shop/db-0, container pg (postgres:16)", or as much of that as is known.
func containerWords(c evidence.Container, withImage bool) string {
	words := join(", ", around("pod ", name(c.Pod), ""), around("container ", cmp.Or(name(c.Name), shortID(c.ID)), ""))
	if withImage {
		words += around(" (", imageWords(c.Image), ")")
	}
	return words
}

// imageWords shortens a digest as container tools do.
func imageWords(image string) string {
	before, digest, ok := strings.Cut(image, "sha256:")
	if !ok {
		return name(image)
	}
	return name(before) + "sha256:" + shortID(digest)
}

// unitBeside leaves out the scope of a container, which only repeats its ID.
func unitBeside(unit string, c evidence.Container) string {
	if c.ID != "" && strings.HasSuffix(unit, c.ID+".scope") {
		return ""
	}
	return name(unit)
}

// holderContainers names the containers of the holders of a wait, unless the waiter or a later step is in them too.
func holderContainers(containers map[int]evidence.Container, w *evidence.Wait, chain []*evidence.Wait) string {
	var words []string
	for _, h := range w.Holders[:min(len(w.Holders), maxHolders)] {
		c := containers[h.PID]
		// Names after a list would seem to be those of all in it.
		if c.ID == "" || c.ID == containers[w.Waiter.PID].ID ||
			slices.ContainsFunc(chain, func(other *evidence.Wait) bool { return other.Waiter.PID == h.PID }) {
			return ""
		}
		if one := containerWords(c, false); !slices.Contains(words, one) {
			words = append(words, one)
		}
	}
	return strings.Join(words, " and ")
}

// container returns that of a process, which in a bundle without names is only an ID.
func (v *view) container(p evidence.Process) evidence.Container {
	c := evidence.ContainersOf(v.bundle)[p.PID]
	c.ID = cmp.Or(c.ID, p.ContainerID)
	return c
}

// placeFacts are the lines of a report's header that say where a process runs.
func (v *view) placeFacts(p evidence.Process) []fact {
	c := v.container(p)
	container := shortID(c.ID)
	if c.Name != "" && c.Name != c.ID {
		container = name(c.Name) + " (" + join(" ", name(c.Runtime), container) + ")"
	}
	facts := []fact{{"Unit", unitBeside(p.Unit, c)}, {"Pod", name(c.Pod)}, {"Container", container}, {"Image", imageWords(c.Image)}}
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Value == "" })
}

// placeWords says the same on one line.
func (v *view) placeWords(p evidence.Process) string {
	c := v.container(p)
	return join(", ", unitBeside(p.Unit, c), containerWords(c, true))
}
