package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

// While a suspect that was counted does not come, the guard counts again every
// fetchPoll, for up to fetchLimit. Another replica may have been quicker.
const (
	fetchPoll  = 250 * time.Millisecond
	fetchLimit = 10 * time.Second
)

// fetchSuspect returns nil if none comes. A suspect gets the benefit of any doubt about its turn.
func (g *Guard) fetchSuspect(ctx context.Context) (d broker.Delivery, wasAlone bool) {
	arrived := make(oneDelivery, 1)
	source := g.queue.Source(broker.LaneSuspects, arrived)
	source.SetWindow(1)
	d = g.awaitSuspect(ctx, arrived)
	if source.Stop(ctx); d == nil && len(arrived) > 0 {
		d = <-arrived
	}
	if d == nil {
		source.Close()
		return nil, false
	}
	g.set.mu.Lock()
	g.suspects[d] = source
	g.set.mu.Unlock()
	if !d.Redelivered() {
		return d, false
	}
	ledger, _ := d.Ledger()
	err := briefly(ctx, func(ctx context.Context) (err error) {
		wasAlone, err = g.queue.WasAlone(ctx, &ledger)
		return err
	})
	if err != nil {
		g.log.Warn("cannot tell whether a suspect was alone, so its loss is free", zap.Error(err))
	}
	return d, wasAlone && err == nil
}

// awaitSuspect gives up only a while after none is left. A source that stopped
// with a suspect on its way could leave it marked, though no app had it.
func (g *Guard) awaitSuspect(ctx context.Context, arrived oneDelivery) broker.Delivery {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	for noneLeft := false; ; {
		select {
		case d := <-arrived:
			return d
		case <-ctx.Done():
			return nil
		case <-time.After(fetchPoll):
		}
		if noneLeft {
			return nil
		}
		ready, _, err := g.queue.Suspects(ctx)
		noneLeft = err == nil && ready == 0
	}
}

// oneDelivery is the sink of a source that is read once. Should a broken
// connection bring a second, that is left to the broker.
type oneDelivery chan broker.Delivery

func (oneDelivery) Trouble(error) {}

func (o oneDelivery) Deliver(d broker.Delivery) {
	select {
	case o <- d:
	default:
	}
}

func (g *Guard) closeSuspect(ctx context.Context, d broker.Delivery) {
	flush(ctx, d.Outlet())
	g.set.mu.Lock()
	source := g.suspects[d]
	delete(g.suspects, d)
	g.set.mu.Unlock()
	source.Close()
}
