package guard

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	maxBatch      = 256
	maxBatchBytes = 8 << 20
	// refusedPause is the time between tries at a copy that the broker refused.
	refusedPause = time.Second
	// slowConfirm is how long a copy may go unconfirmed before the queue holds back.
	slowConfirm = 5 * time.Second
	// flushWait bounds the wait for the broker to read acks. An app's open transaction
	// can hold them up, and the risk of a duplicate does less harm than a hang.
	flushWait = time.Second
)

var errUnconfirmed = errors.New("the broker has not confirmed a copy; it may be busy, or out of memory or disk")

// mover is the one path on which a message is acked without the app's success:
// store a copy, wait for the broker to confirm it, then ack.
type mover struct {
	pending    []*move   // oldest first, with the batch being stored at the front
	goingFirst int       // how many of them are of PlaceFirst
	notBefore  time.Time // see [policy.LossPause]
	refusal    error     // while set, the queue reads nothing new
}

type move struct {
	held *held
	copy broker.Copy
	done bool
	// refused: the broker has refused this copy of an Own consumer's delivery. It is tried until it
	// is taken, even once that consumer has gone, at the price of a duplicate. Otherwise the queue
	// would open for each new consumer, and each return would spend the broker's delivery limit.
	refused      bool
	returning    bool   // it goes back to its sender, and the copy is stored only if it cannot
	conversation string // the ended one that its dead letter belongs to
}

func (g *Guard) move(h *held, d policy.Decision) {
	if g.ackIfSucceeded(h) {
		return
	}
	h.noteExpiry()
	now := time.Now()
	d = g.unlessEnded(h, d, now)
	returning := d.Action == policy.Return && g.Notifier.Address(h.delivery.Message()) != ""
	c := broker.Copy{ID: strings.ToLower(rand.Text()), Ledger: h.ledger}
	switch d.Action {
	case policy.Wait:
		c.Place, c.Delay = broker.PlaceRetry, d.Delay
	case policy.DeadLetter, policy.Return:
		c.Place, c.Death = broker.PlaceDead, &broker.Death{Reason: d.Reason, Time: now.UTC(), Replica: g.Replica}
		if !returning {
			g.followDeath(h, d.Reason, now)
		}
	case policy.Isolate:
		h.tag()
		c.Place, c.Ledger = broker.PlaceSuspects, h.ledger
		g.suspects.coming++
	default:
		c.Place = broker.PlaceFirst
		g.mover.goingFirst++
		g.catchUp.expected++
	}
	g.mover.pending = append(g.mover.pending, &move{held: h, copy: c, returning: returning})
	g.movesReady.Wake()
}

func (g *Guard) storeMoves(ctx context.Context) {
	for {
		batch, disable := g.nextBatch()
		if len(batch) == 0 && disable == nil {
			if g.clearLine(ctx) {
				continue
			}
			select {
			case <-g.movesReady:
				continue
			case <-ctx.Done():
				return
			}
		}
		wait.Sleep(ctx, time.Until(locked(g, func() time.Time { return g.mover.notBefore })))
		err := g.storeBatch(ctx, batch, disable)
		if ctx.Err() != nil {
			return
		}
		g.update(func(time.Time) { g.finishBatch(err) })
		if err != nil {
			g.Metrics.Refused.Inc()
			wait.Sleep(ctx, refusedPause)
		}
	}
}

// nextBatch returns the oldest moves. After a refusal it returns one alone: a
// copy that closes the channel leaves the fate of others beside it unknown.
func (g *Guard) nextBatch() (batch []*move, disable *state.Note) {
	g.mu.Lock()
	defer g.mu.Unlock()
	size := 0
	for _, m := range g.mover.pending {
		batch = append(batch, m)
		size += m.held.delivery.Size()
		if g.mover.refusal != nil || len(batch) == maxBatch || size >= maxBatchBytes {
			break
		}
	}
	return batch, g.switches.toDisable
}

// storeBatch marks the moves that it completes, and returns the first refusal.
func (g *Guard) storeBatch(ctx context.Context, batch []*move, disable *state.Note) (refusal error) {
	stored := false // under the mutex
	slow := time.AfterFunc(slowConfirm, func() {
		g.update(func(time.Time) {
			if !stored {
				g.holdBack(errUnconfirmed)
			}
		})
	})
	defer g.update(func(time.Time) {
		stored = true
		slow.Stop()
	})

	if disable != nil {
		if err := g.writeDisable(ctx, *disable); err != nil {
			return err
		}
	}
	var live []*move
	for _, m := range batch {
		// One that can no longer be acked comes again, so a copy would double it.
		insist := m.refused && !g.Gate.draining.Load()
		if m.done = !m.held.delivery.Alive() && !insist; !m.done {
			m.copy.Original = m.held.delivery.Original()
			live = append(live, m)
		}
	}
	live, err := g.tellSenders(ctx, live)
	if err != nil || len(live) == 0 {
		return err
	}
	copies := make([]broker.Copy, len(live))
	for i, m := range live {
		copies[i] = m.copy
	}
	var replaced []*held // by a copy that can be offered at once
	for i, err := range g.Queue.Store(ctx, copies) {
		if m := live[i]; err == nil {
			m.held.delivery.Ack()
			m.done = true
			g.reportStored(m)
			if m.copy.Place == broker.PlaceFirst || m.copy.Place == broker.PlaceSuspects {
				replaced = append(replaced, m.held)
			}
		} else if refusal == nil {
			refusal = err
			m.refused = m.refused || m.held.owner != nil && m.held.delivery.Alive()
		}
	}
	flushAcks(ctx, replaced...)
	return refusal
}

// flushAcks returns when the acks of these would outlast the process.
func flushAcks(ctx context.Context, acked ...*held) {
	ctx, cancel := context.WithTimeout(ctx, flushWait)
	defer cancel()
	flushed := map[broker.Outlet]bool{}
	for _, h := range acked {
		if outlet := h.delivery.Outlet(); !flushed[outlet] {
			flushed[outlet] = true
			outlet.Flush(ctx)
		}
	}
}

// mayHaveOriginals reports whether a message of that rank may be a copy whose original
// is still on the broker. Were it to kill the sidecar now, there would be two of it.
func (g *Guard) mayHaveOriginals(r rank) bool {
	return g.mover.refusal == nil && (r == rankFirst && g.mover.goingFirst > 0 || r == rankAlone && g.suspects.coming > 0)
}

func (g *Guard) finishBatch(refusal error) {
	g.mover.pending = slices.DeleteFunc(g.mover.pending, func(m *move) bool {
		if m.done {
			switch m.copy.Place {
			case broker.PlaceFirst:
				g.mover.goingFirst--
			case broker.PlaceSuspects:
				g.suspectStored()
			default:
			}
			g.release(m.held)
		}
		return m.done
	})
	g.holdBack(refusal)
}

func (g *Guard) holdBack(refusal error) {
	g.reportTrouble("holding back: the broker has not taken a copy, so the original stays",
		"the broker takes copies again", g.mover.refusal, refusal)
	g.mover.refusal = refusal
	if refusal != nil {
		g.Metrics.HoldingBack.Set(1)
	} else {
		g.Metrics.HoldingBack.Set(0)
	}
}
