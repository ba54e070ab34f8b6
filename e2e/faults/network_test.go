package faults

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

func init() { toxics.Register("valve", new(valve)) }

var directions = []string{"upstream", "downstream"}

// network is all that lies between one sidecar and the broker: a toxiproxy for each node.
type network struct {
	t       *testing.T
	proxies []*toxiproxy.Proxy
	urls    []string

	mu      sync.Mutex
	flowing chan struct{} // closed, unless the network is stalled
	era     int           // connections from an earlier one are silent for good
	trap    *trap
}

func newNetwork(t *testing.T, nodes []string) *network {
	n := &network{t: t, flowing: make(chan struct{})}
	close(n.flowing)
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	for _, node := range nodes {
		u, err := url.Parse(node)
		must(t, err)
		proxy := toxiproxy.NewProxy(server, u.Host, testbroker.FreeAddr(t), u.Host)
		for _, direction := range directions {
			*n.addToxic(proxy, "valve", direction, "{}").(*valve) = valve{network: n, upstream: direction == "upstream"}
		}
		u.Host = proxy.Listen
		n.proxies, n.urls = append(n.proxies, proxy), append(n.urls, u.String())
	}
	n.open()
	t.Cleanup(n.cut)
	return n
}

func (n *network) addToxic(proxy *toxiproxy.Proxy, kind, direction, attributes string) toxics.Toxic {
	added, err := proxy.Toxics.AddToxicJson(strings.NewReader(
		fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, kind, direction, attributes)))
	must(n.t, err)
	return added.Toxic
}

// cut breaks every connection, and refuses new ones until open.
func (n *network) cut() {
	for _, proxy := range n.proxies {
		proxy.Stop()
	}
}

func (n *network) open() {
	for _, proxy := range n.proxies {
		must(n.t, proxy.Start())
	}
}

// delay slows every byte, both ways.
func (n *network) delay(latency time.Duration) (lift func()) {
	for _, proxy := range n.proxies {
		for _, direction := range directions {
			n.addToxic(proxy, "latency", direction, fmt.Sprintf(`{"latency": %d, "jitter": %d}`, latency.Milliseconds(), latency.Milliseconds()/2))
		}
	}
	return func() {
		for _, proxy := range n.proxies {
			for _, direction := range directions {
				must(n.t, proxy.Toxics.RemoveToxic(n.t.Context(), "latency_"+direction))
			}
		}
	}
}

// stall holds every byte back, and loses none.
func (n *network) stall() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.flowing = make(chan struct{})
}

func (n *network) liftStall() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.flowing)
}

// silence leaves every connection half open: nothing passes again, not even a
// close. New connections work.
func (n *network) silence() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.era++
}

// trap waits for the sidecar to send a copy.
type trap struct {
	marker []byte // is in every copy, and in nothing else that a sidecar sends
	effect effect
	sprung chan struct{}
}

// effect is what a trap does.
type effect int

const (
	loseCopy      effect = iota // while acks before it, or on other connections, arrive
	silenceBehind               // the copy reaches the broker, and then nothing on any connection
	stallBehind                 // the same, until the stall is lifted
)

func (n *network) setTrap(marker string, e effect) (sprung <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.trap = &trap{marker: []byte(marker), effect: e, sprung: make(chan struct{})}
	return n.trap.sprung
}

// valve is a toxic that is always in place, and does what its network says.
// Toxiproxy's own can neither hold bytes back nor wait for particular ones.
type valve struct {
	network  *network
	upstream bool
}

// flow is the state of one direction of one connection.
type flow struct{ era int }

const silenced = -1

func (v *valve) NewState() any {
	v.network.mu.Lock()
	defer v.network.mu.Unlock()
	return &flow{era: v.network.era}
}

func (v *valve) Pipe(stub *toxics.ToxicStub) {
	f := stub.State.(*flow)
	for input := stub.Input; ; {
		select {
		case <-stub.Interrupt:
			return
		case <-v.network.t.Context().Done():
			stub.Close()
			return
		case chunk := <-input:
			if chunk != nil {
				if chunk.Data, _ = v.admit(f, chunk.Data); len(chunk.Data) > 0 {
					stub.Output <- chunk
				}
			} else if _, open := v.admit(f, nil); open {
				stub.Close()
				return
			} else {
				input = nil
			}
		}
	}
}

// admit returns what may pass, once it may.
func (v *valve) admit(f *flow, data []byte) (passed []byte, open bool) {
	n := v.network
	n.mu.Lock()
	flowing := n.flowing
	n.mu.Unlock()
	<-flowing

	n.mu.Lock()
	defer n.mu.Unlock()
	if f.era != n.era {
		return nil, false
	}
	if trap := n.trap; trap != nil && v.upstream {
		if before, _, found := bytes.Cut(data, trap.marker); found {
			n.trap = nil
			close(trap.sprung)
			switch trap.effect {
			case loseCopy:
				f.era = silenced
				return before, true
			case silenceBehind:
				n.era++
			case stallBehind:
				n.flowing = make(chan struct{})
			}
		}
	}
	return data, true
}
