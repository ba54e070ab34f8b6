// Package push is the door that posts messages to an app's HTTP endpoint.
package push

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

// pingInterval is how often the door looks for an app that is not listening.
const pingInterval = 250 * time.Millisecond

// Door posts one queue's messages, from a pool of workers.
type Door struct {
	queue  string
	config config.Push
	client *client
	breaks *Breaks
	log    *zap.Logger

	attachment door.Attachment
	offers     chan door.Offer // has room for all the credit, so Offer never blocks
	abort      context.CancelFunc
	workers    sync.WaitGroup

	mu       sync.Mutex
	away     bool // the app is not listening, so the prefetch is zero
	wentAway wait.Signal
}

// Open attaches a pool to the guard. It asks for messages only while the app listens.
func Open(queue string, c config.Push, guard door.Guard, breaks *Breaks, log *zap.Logger) (*Door, error) {
	ctx, abort := context.WithCancel(context.Background())
	client, err := newClient(ctx, c.URL)
	if err != nil {
		abort()
		return nil, fmt.Errorf("queue %q: push.url is not a URL", queue)
	}
	d := &Door{queue: queue, config: c, client: client, breaks: breaks, log: log.With(zap.String("queue", queue)), abort: abort}
	d.start(ctx, guard)
	return d, nil
}

func (d *Door) start(ctx context.Context, guard door.Guard) {
	d.offers, d.away, d.wentAway = make(chan door.Offer, d.config.Concurrency), true, wait.NewSignal()
	d.attachment = guard.Attach(d, door.Shared)
	d.attachment.Grant(door.Messages(d.config.Concurrency))
	d.workers.Go(func() { d.followApp(ctx) })
	for range d.config.Concurrency {
		d.workers.Go(func() { d.work(ctx) })
	}
}

// Offer implements [door.Consumer].
func (d *Door) Offer(o door.Offer) { d.offers <- o }

// Flow implements [door.Consumer]. Idle workers need no telling.
func (d *Door) Flow(door.Flow) {}

// Close breaks off the calls in flight, and returns when the workers have stopped.
func (d *Door) Close() {
	d.abort()
	d.workers.Wait()
	// The offers that no worker took are settled as unsent, since Detach would count them as losses.
	d.attachment.SetPrefetch(0)
	for len(d.offers) > 0 {
		d.attachment.Settle((<-d.offers).ID, door.Verdict{Outcome: policy.Unsent})
	}
	d.attachment.Detach()
	d.client.pool.CloseIdleConnections()
}

func (d *Door) work(ctx context.Context) {
	for {
		select {
		case offer := <-d.offers:
			verdict := d.call(ctx, offer)
			if verdict.Outcome == policy.Unsent && ctx.Err() == nil {
				d.appAway(verdict.Cause)
			}
			d.attachment.Settle(offer.ID, verdict)
			if ctx.Err() == nil {
				d.attachment.Grant(door.Messages(1))
			}
		case <-ctx.Done():
			return
		}
	}
}

// appAway stops asking for messages, which leaves them to other replicas.
func (d *Door) appAway(cause string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.away {
		d.away = true
		d.attachment.SetPrefetch(0)
		d.log.Warn("cannot reach the app; waiting for it", zap.String("cause", cause))
		d.wentAway.Wake()
	}
}

func (d *Door) appBack() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attachment.SetPrefetch(d.config.Prefetch)
	d.away = false
	d.log.Info("the app is listening", zap.String("address", d.client.pool.Addr))
}

// followApp waits for the app's port to accept connections, at the start and after
// each absence, and then asks for messages.
func (d *Door) followApp(ctx context.Context) {
	if err := d.client.ping(pingInterval); err == nil {
		d.appBack()
	} else {
		d.log.Info("waiting for the app to listen", zap.String("address", d.client.pool.Addr), zap.Error(err))
		d.wentAway.Wake()
	}
	for wait.For(ctx, d.wentAway) {
		for listening := false; !listening; listening = d.client.ping(pingInterval) == nil {
			if wait.Sleep(ctx, pingInterval); ctx.Err() != nil {
				return
			}
		}
		d.appBack()
	}
}

// watchInterval is shorter than any restart of a process, so that the watch misses none.
const watchInterval = 10 * time.Millisecond

// Breaks is a [policy.Breaks] that the doors of all queues share, as they may
// call one app. The zero value is ready.
type Breaks struct {
	mu   sync.Mutex
	rule policy.Breaks
}

// judgeBroken watches the app's port after a call has broken on conn, and then asks the policy.
func (d *Door) judgeBroken(ctx context.Context, conn *connection, suspect bool) policy.Outcome {
	d.breaks.mu.Lock()
	call := d.breaks.rule.Note(time.Now())
	d.breaks.mu.Unlock()

	call.Suspect, call.StayedUp = suspect, true
	for ctx.Err() == nil && time.Now().Before(call.WatchUntil) {
		wait.Sleep(ctx, watchInterval)
		call.StayedUp = call.StayedUp && d.client.ping(0) == nil
	}
	call.StayedUp = call.StayedUp && ctx.Err() == nil
	call.Unread = conn.closedUnread()

	d.breaks.mu.Lock()
	defer d.breaks.mu.Unlock()
	return d.breaks.rule.Judge(call)
}
