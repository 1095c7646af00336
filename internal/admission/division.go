package admission

import "github.com/sluice-gateway/sluice/internal/dag"

// A class holds responses of much the same size: the parts of a page, larger
// files, and long downloads.
type class int

const classes = 3

func classOf(work dag.Work) class {
	switch {
	case work < 16:
		return 0
	case work < 256:
		return 1
	}
	return 2
}

// A Division splits the upstreams between the responses that wait for them: evenly
// between the classes, then between the clients in a class, then between a
// client's responses. So any number of long downloads take no more from small
// responses than one does, and the reverse. The zero value is empty.
type Division [classes]map[string]int

// Add adds a response.
func (d *Division) Add(r Response) {
	c := classOf(r.Work)
	if d[c] == nil {
		d[c] = map[string]int{}
	}
	d[c][r.Client]++
}

// Remove undoes Add.
func (d *Division) Remove(r Response) {
	clients := d[classOf(r.Work)]
	if clients[r.Client]--; clients[r.Client] == 0 {
		delete(clients, r.Client)
	}
}

// Parts returns n where a response is due one nth of its class's share.
func (d *Division) Parts(r Response) int {
	clients := d[classOf(r.Work)]
	return max(len(clients), 1) * max(clients[r.Client], 1)
}
