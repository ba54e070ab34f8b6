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
		{testbroker.Classic, 100, 30_000},
		{testbroker.JetStream, 100, 200_000},
		{testbroker.Classic, 1 << 20, 300},
		{testbroker.JetStream, 1 << 20, 600},
	}
)

// compare races the ways on each backlog, and prints them against the first.
func compare(t *testing.T, title string, work []backlog, rounds int, ways ...way) map[backlog]map[string]*figures {
	tb := newTable(t, title, "Queue and body", "Way", "Messages/s", "Against "+ways[0].name, "CPU µs/message", "RSS MiB", "Own MiB")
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
				tb.add(label, w.name, f.rate.whole(), ratio, f.cpu.whole(), f.rss.whole(), f.own.whole())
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
	ways := append([]way{bridge, push, pull}, peers()...)
	all := compare(t, "Push and pull", usualWork, *rounds, ways...)
	if *chartPath != "" && !t.Failed() {
		drawChart(t, *chartPath, ways, all)
	}
}

func TestOthers(t *testing.T) {
	compare(t, "Other work, over HTTP", otherWork, fewerRounds(), bridge, push, pull)
	compare(t, "Other work, through the listeners", otherWork, fewerRounds(), direct, listener)
}

// TestPoison has antidote, with its default policy, empty a backlog of which the app fails a part.
func TestPoison(t *testing.T) {
	tb := newTable(t, "Healthy messages among 5% poison", "Queue and body", "Way", "Healthy messages/s", "Against none")
	for _, b := range usualWork {
		t.Run(b.String(), func(t *testing.T) {
			supply := b.supply(t)
			for _, w := range []way{listener, push} {
				var none, some figures
				interleave(t, *rounds, []string{w.name + ", none", w.name + ", some"}, func(t *testing.T, i int) {
					f, ty := &none, newTally(b.messages)
					handle := ty.succeed
					if i == 1 {
						f, ty = &some, newTally(healthyOf(b.messages))
						handle = poisoned(ty.succeed)
					}
					f.time(t, ty, w.start(t, setup{queue: supply(t), prefetch: b.prefetch(), handle: handle}))
				})
				if len(none.rate) > 0 && len(some.rate) > 0 {
					tb.add(b.String(), w.name, some.rate.whole(), some.rate.over(none.rate).spread())
				}
			}
		})
	}
}

const poisonEvery = 20

func poisoned(healthy handler) handler {
	return func(body []byte) bool { return numberOf(body)%poisonEvery != 0 && healthy(body) }
}

func healthyOf(messages int) int { return messages - messages/poisonEvery }

func fewerRounds() int { return (*rounds + 1) / 2 }
