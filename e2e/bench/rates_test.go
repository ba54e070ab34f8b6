//go:build bench

package bench

import (
	"testing"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// The usual work of each broker, and the others that are reported.
var (
	usualWork = []backlog{{testbroker.Classic, 1 << 10, 30_000}, {testbroker.JetStream, 1 << 10, 200_000}}
	otherWork = []backlog{
		{testbroker.Quorum, 1 << 10, 15_000},
		{testbroker.Classic, 100, 30_000}, {testbroker.JetStream, 100, 200_000},
		{testbroker.Classic, 1 << 20, 300}, {testbroker.JetStream, 1 << 20, 600},
	}
)

// compare races the ways on each backlog, and prints them against the first.
func compare(t *testing.T, title string, work []backlog, rounds int, ways ...way) map[backlog]map[string]*figures {
	tb := newTable(t, title, "Queue, body", "Way", "Messages/s", "Against "+ways[0].name, "CPU µs/message", "RSS MiB")
	all := map[backlog]map[string]*figures{}
	for _, b := range work {
		t.Run(b.String(), func(t *testing.T) {
			all[b] = race(t, b, rounds, ways)
			label, base := b.String(), all[b][ways[0].name]
			for _, w := range ways {
				f, ratio := all[b][w.name], ""
				if len(f.rate) == 0 {
					continue
				}
				if f != base && len(base.rate) > 0 {
					ratio = f.rate.over(base.rate).spread()
				}
				tb.add(label, w.name, f.rate.whole(), ratio, f.cpu.whole(), f.rss.whole())
				label = ""
			}
		})
	}
	return all
}

func TestListener(t *testing.T) {
	compare(t, "The listeners", usualWork, *rounds, direct, relay, listener)
}

func TestPush(t *testing.T) {
	compare(t, "Push and pull", usualWork, *rounds, bridge, push, pull)
}

func TestOthers(t *testing.T) {
	compare(t, "Other work, over HTTP", otherWork, fewerRounds(), bridge, push, pull)
	compare(t, "Other work, through the listeners", otherWork, fewerRounds(), direct, listener)
}

func fewerRounds() int { return (*rounds + 1) / 2 }
