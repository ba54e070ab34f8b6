package rabbitmq

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

// BenchmarkBlocked stores as many small copies as a queue may have, hands them to a new owner, and fetches some.
func BenchmarkBlocked(b *testing.B) {
	check := func(err error) {
		if b.Helper(); err != nil {
			b.Fatal(err)
		}
	}
	timed := func(step func()) time.Duration {
		began := time.Now()
		step()
		return time.Since(began)
	}
	user, ctx := testbroker.NewQueue(b, testbroker.Classic), b.Context()
	opened, err := Open(config.Broker{URLs: []string{user.URL}, Prefix: user.Prefix}, config.Storage{}, zap.NewNop())
	check(err)
	defer opened.Close()
	q := opened.(*vhost).queue(user.Name)
	var held broker.Tenure
	listed := 0
	takeOver := func() {
		held, err = q.Own(ctx)
		check(err)
		check(held.List(ctx, func(broker.Waiting) { listed++ }))
	}
	all, ids := copies(broker.PlaceBlocked, "a-copy-of-a-message", policy.MaxBlocked)

	takeOver()
	b.ReportMetric(timed(func() {
		for batch := range slices.Chunk(all, maxUnconfirmed) {
			check(cmp.Or(q.Store(ctx, batch)...))
		}
	}).Seconds(), "store-s")
	b.ReportMetric(timed(held.End).Seconds(), "end-s")
	held = nil
	before := heapInUse()
	b.ReportMetric(timed(takeOver).Seconds(), "list-s")
	defer held.End()
	b.ReportMetric((heapInUse()-before)/(1<<20), "index-MiB")
	if runtime.KeepAlive(all); listed != len(ids) {
		b.Fatalf("%d of %d were listed", listed, len(ids))
	}

	rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for unit, n := range map[string]int{"fetch1-ms": 1, "fetch32-ms": 32} {
		var times []time.Duration
		for some := range slices.Chunk(ids[:51*n], n) {
			times = append(times, timed(func() {
				_, err := held.Fetch(ctx, some)
				check(err)
			}))
		}
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
	}
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
