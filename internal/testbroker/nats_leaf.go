package testbroker

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// StartHubAndLeaf starts two servers that a leaf link joins, each with a JetStream of
// its own. The leaf's domain is "leaf", and the hub's may be empty.
func StartHubAndLeaf(t testing.TB, hubDomain string) (hub, leaf *NATSServer) {
	t.Helper()
	link := FreeAddr(t)
	hub = StartNATS(t, "server_name: hub", fmt.Sprintf("jetstream {domain: %q}\nleafnodes {listen: %q}", hubDomain, link))
	leaf = StartNATS(t, "server_name: leaf", fmt.Sprintf("jetstream {domain: leaf}\nleafnodes {remotes: [{url: %q}]}", "nats://"+link))
	answering, asking := hub.Connect(t), leaf.Connect(t)
	_, err := answering.Subscribe("linked", func(m *nats.Msg) { _ = m.Respond(nil) })
	must(t, "subscribe", err)
	Await(t, func() error {
		_, err := asking.Request("linked", nil, time.Second)
		return err
	})
	return hub, leaf
}

// Twin makes a queue on this server with the same names and Prefix as q, and a subject of its own.
func (s *NATSServer) Twin(t testing.TB, q *Queue) *Queue {
	t.Helper()
	twin := s.Reserve(t)
	twin.Prefix, twin.Stream, twin.Consumer, twin.Name = q.Prefix, q.Stream, q.Consumer, q.Name
	twin.Create(t)
	return twin
}
