package ship

import (
	"strings"

	"github.com/procwitness/procwitness/evidence"
)

// containerColumns are the columns of a bundle's row that say where its subject and its one culprit run.
type containerColumns struct {
	Namespace *string `json:"namespace"`
	Pod       *string `json:"pod"`
	Container *string `json:"container"`
	Image     *string `json:"image"`
	culpritColumns
}

type culpritColumns struct {
	CulpritPod       *string `json:"culprit_pod"`
	CulpritContainer *string `json:"culprit_container"`
	CulpritImage     *string `json:"culprit_image"`
}

type waiterColumns struct {
	WaiterPod       *string `json:"waiter_pod"`
	WaiterContainer *string `json:"waiter_container"`
	WaiterImage     *string `json:"waiter_image"`
}

func containerColumnsOf(b *evidence.Bundle) containerColumns {
	containers := evidence.ContainersOf(b)
	own := containers[b.Subject.PID]
	namespace, _, _ := strings.Cut(own.Pod, "/")
	columns := containerColumns{Namespace: column(namespace), Pod: column(own.Pod), Container: column(own.Name), Image: column(own.Image)}
	if d := b.Diagnosis; d != nil && len(d.Culprits) == 1 {
		c := containers[d.Culprits[0].PID]
		columns.culpritColumns = culpritColumns{column(c.Pod), column(c.Name), column(c.Image)}
	}
	return columns
}

func culpritColumnsOf(p evidence.Party) culpritColumns {
	return culpritColumns{column(p.Pod), column(p.Container), column(p.Image)}
}

func waiterColumnsOf(p evidence.Party) waiterColumns {
	return waiterColumns{column(p.Pod), column(p.Container), column(p.Image)}
}
