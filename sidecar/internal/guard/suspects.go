package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
)

// While a suspect that was counted does not come, the guard counts again every
// fetchPoll, for up to fetchLimit. Another replica may have been quicker.
const (
	fetchPoll  = 250 * time.Millisecond
	fetchLimit = 10 * time.Second
)

// fetchSuspect gives a suspect the benefit of any doubt about its turn.
func (g *Guard) fetchSuspect(ctx context.Context, c *engine.FetchSuspect) {
	if c.Tenure == nil {
		c.Delivery = g.readSuspect(ctx)
	} else if fetched, err := g.fetchBlocked(ctx, c.Tenure, []string{c.ID}); err == nil {
		c.Delivery = fetched[0]
	}
	if c.Delivery == nil || !c.Marked && !c.Delivery.Redelivered() {
		return
	}
	ledger, _ := c.Delivery.Ledger()
	err := briefly(ctx, func(ctx context.Context) (err error) {
		c.WasAlone, err = g.queue.WasAlone(ctx, &ledger)
		return err
	})
	if err != nil {
		c.WasAlone = false
		g.log.Warn("cannot tell whether a suspect was alone, so its loss is free", zap.Error(err))
	}
}

// readSuspect returns nil if none comes.
func (g *Guard) readSuspect(ctx context.Context) broker.Delivery {
	arrived := make(oneDelivery, 1)
	source := g.queue.Source(broker.LaneSuspects, arrived)
	source.SetWindow(1)
	d := g.awaitSuspect(ctx, arrived)
	if source.Stop(ctx); d == nil && len(arrived) > 0 {
		d = <-arrived
	}
	if d == nil {
		source.Close()
		return nil
	}
	g.set.mu.Lock()
	defer g.set.mu.Unlock()
	g.suspects[d] = source
	return d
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
	if source != nil { // One that was blocked has none.
		source.Close()
	}
}
