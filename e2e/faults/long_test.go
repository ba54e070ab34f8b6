//go:build long

package faults

import (
	"flag"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var (
	kindsFlag    = flag.String("kinds", "", "a `regexp` for the kinds of fault")
	faultsFlag   = flag.Int("faults", 40, "the fewest faults in each row")
	orderedFlag  = flag.Int("ordered-faults", 18, "the fewest faults in each ordered row")
	messagesFlag = flag.Int("messages", 94_000, "the fewest messages in each row; a cluster has a third")
	sharedFlag   = flag.Bool("shared", false, "start no RabbitMQ, which a busy machine is slow to, and leave out the faults that need one's own")
	rateFlag     = flag.Int("rate", 280, "the most messages a second in each row; a cluster has a third")
)

const resumeWithin = 10 * time.Second

var ownBrokerOnly = []string{"broker-restart", "broker-kill", "memory-alarm", "consumer-timeout"}

// setup is a broker and a kind of queue.
type setup struct {
	name  string
	kind  testbroker.Kind
	nodes int
}

var setups = []setup{
	{"rabbitmq3", testbroker.Quorum, 3},
	{"nats3", testbroker.JetStream, 3},
	{"quorum", testbroker.Quorum, 1},
	{"classic", testbroker.Classic, 1},
	{"nats", testbroker.JetStream, 1},
}

// start starts a broker for one row.
func (s setup) start(t *testing.T) site {
	if s.kind == testbroker.JetStream {
		return newNATSSite(t, testbroker.StartNATSCluster(t, s.nodes))
	}
	if *sharedFlag {
		return sharedSite(t, s.kind)
	}
	return newRabbitSite(t, testbroker.StartRabbitCluster(t, s.nodes), s.kind)
}

func TestFaults(t *testing.T) {
	runEveryRow(t, false, func(r *run) bool {
		return len(r.history.Faults) >= *faultsFlag && r.sent() >= *messagesFlag/len(r.site.URLs())
	})
}

// A row has time for about half of the kinds of fault. Each shuffles them in its own way.
func TestFaultsInOrder(t *testing.T) {
	runEveryRow(t, true, func(r *run) bool { return len(r.history.Faults) >= *orderedFlag })
}

// runEveryRow runs the brokers side by side, and each one's doors in turn. More at
// once would starve a small machine, and then the time to resume says nothing.
func runEveryRow(t *testing.T, ordered bool, enough func(*run) bool) {
	var mu sync.Mutex
	var reports []history.Report
	t.Cleanup(func() { t.Logf("in all:\n%s", history.Summary(reports...)) })
	for _, s := range setups {
		p := plan{
			seed: *seedFlag, kinds: kindsLike(*kindsFlag), rate: *rateFlag / s.nodes, resumeWithin: resumeWithin, patience: 2 * testbroker.Patience,
			ordered: ordered, enough: enough,
		}
		if *sharedFlag && s.kind != testbroker.JetStream {
			if s.nodes > 1 {
				continue
			}
			p.kinds = slices.DeleteFunc(p.kinds, func(k kind) bool { return slices.Contains(ownBrokerOnly, k.name) })
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for _, row := range rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind == s.kind }) {
				t.Run(row.Door.Name, func(t *testing.T) {
					report := p.execute(t, s.start(t), row.Door).judge()
					mu.Lock()
					defer mu.Unlock()
					reports = append(reports, report)
				})
			}
		})
	}
}

func TestTheCheckerCatchesAnEarlyAck(t *testing.T) {
	const store = "for i, err := range g.storeCopies(ctx, copies) {"
	const ackFirst = "for _, m := range moves {\nm.Delivery.Ack()\n}\n" + store
	p := plan{
		seed: *seedFlag, kinds: kindsLike(`^kill-before-copy$`), rate: *rateFlag, resumeWithin: resumeWithin, patience: 20 * time.Second,
		binary: rig.Mutant(t, "sidecar/internal/guard/calls.go", store, ackFirst),
		enough: func(r *run) bool { return len(r.history.Faults) == 3 },
	}
	p.expectCaught(t, history.Lost)
}

// The build keeps order while one replica stays the owner. The next lets new messages pass those that it found blocked.
func TestTheCheckerCatchesABrokenOrder(t *testing.T) {
	const load = "s := g.sequenceOf(b.ID)"
	p := plan{
		seed: *seedFlag, kinds: kindsLike(`^sidecar-term$`), rate: *rateFlag, resumeWithin: resumeWithin, patience: testbroker.Patience, ordered: true,
		binary: rig.Mutant(t, "sidecar/internal/engine/sequence.go", load, `s := g.sequenceOf(b.ID + " of the last owner")`),
		enough: func(r *run) bool { return len(r.history.Faults) == 6 },
	}
	p.expectCaught(t, history.Overtaken)
}

// expectCaught runs a plan whose binary has a bug, on both brokers.
func (p plan) expectCaught(t *testing.T, breach history.Breach) {
	for _, row := range rig.EveryBroker {
		t.Run(string(row.Kind), func(t *testing.T) {
			t.Parallel()
			r := p.execute(t, sharedSite(t, row.Kind), row.Door)
			report := history.Check(&r.history)
			if t.Logf("%s: %d\n%s", breach, report.Count(breach), history.Summary(report)); report.Count(breach) == 0 {
				t.Errorf("the checker found no message %s", breach)
			}
		})
	}
}
