package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// This file is the part of the mover that deals with senders and conversations.

// sendsAtOnce keeps one slow address from holding up a whole batch.
const sendsAtOnce = 64

// tellSenders does all that must come before the originals are acked, and
// returns the moves that still need their copy. If the process dies after any
// step, the message comes again and the rest is done then.
func (g *Guard) tellSenders(ctx context.Context, live []*move) ([]*move, error) {
	if err := atOnce(live, func(m *move) bool { return m.returning }, func(m *move) error { return g.sendBack(ctx, m) }); err != nil {
		return nil, err
	}
	live = slices.DeleteFunc(live, func(m *move) bool { return m.done })
	if err := g.writeEndings(ctx); err != nil {
		return nil, err
	}
	untold := g.untold(live)
	return live, atOnce(live, func(m *move) bool { _, first := untold[m]; return first }, func(m *move) error {
		return g.tell(ctx, untold[m], m.held)
	})
}

// atOnce does the items that are wanted, and returns the first error once all have ended.
func atOnce[T any](items []T, wanted func(T) bool, do func(T) error) error {
	var running errgroup.Group
	running.SetLimit(sendsAtOnce)
	for _, item := range items {
		if wanted(item) {
			running.Go(func() error { return do(item) })
		}
	}
	return running.Wait()
}

// sendBack completes the move, or leaves it to be the dead letter that its copy is.
func (g *Guard) sendBack(ctx context.Context, m *move) error {
	h, reason := m.held, m.copy.Death.Reason
	err := g.Notifier.Return(ctx, g.Queue.Name, h.delivery.Message(), m.copy)
	switch {
	case err == nil:
		h.delivery.Ack()
		m.done = true
		g.Metrics.Returned.Inc()
		g.Emit(g.messageEvent(state.MessageReturned, h, reason, time.Now()))
	case errors.Is(err, broker.ErrUndeliverable):
		g.Log.Warn("cannot return the message to its sender; dead-lettering it", zap.String("message_id", messageID(h)), zap.Error(err))
		g.update(func(now time.Time) { g.followDeath(h, reason, now) })
		m.returning = false
	default:
		return fmt.Errorf("returning a message: %w", err)
	}
	return nil
}

func (g *Guard) writeEndings(ctx context.Context) error {
	unwritten := locked(g, func() []conversation.Ended { return slices.Clone(g.endings.unwritten) })
	return atOnce(unwritten, func(conversation.Ended) bool { return true }, func(e conversation.Ended) error {
		if err := g.Queue.Records.Put(ctx, e.Record()); err != nil {
			return fmt.Errorf("ending a conversation: %w", err)
		}
		g.Emit(e.Event())
		g.update(func(time.Time) {
			s := &g.endings
			s.unwritten = slices.DeleteFunc(s.unwritten, func(other conversation.Ended) bool { return other == e })
			if s.reading {
				s.meanwhile = append(s.meanwhile, broker.Change{Record: e.Record()})
			}
		})
		return nil
	})
}

// untold picks, for each ending whose sender has not been told, the first dead
// letter that has an address.
func (g *Guard) untold(live []*move) map[*move]conversation.Ended {
	g.mu.Lock()
	defer g.mu.Unlock()
	firsts, picked, now := map[*move]conversation.Ended{}, map[string]bool{}, time.Now()
	for _, m := range live {
		e, ended := g.endingOf(m.held, now)
		if !ended || m.copy.Place != broker.PlaceDead {
			continue
		}
		m.conversation = e.ID
		if !picked[e.ID] && !g.endings.Notified(e) && g.Notifier.Address(m.held.delivery.Message()) != "" {
			firsts[m], picked[e.ID] = e, true
		}
	}
	return firsts
}

func (g *Guard) teller() conversation.Teller {
	return conversation.Teller{Notifier: g.Notifier, Queue: g.Queue, Header: g.Policy.ConversationHeader, Log: g.Log}
}

func (g *Guard) tell(ctx context.Context, e conversation.Ended, h *held) error {
	told, err := g.teller().Tell(ctx, e, h.delivery.Message())
	switch {
	case err != nil:
		return fmt.Errorf("sending a notice: %w", err)
	case told:
		g.noteTold(e)
	default:
		g.Metrics.Undelivered.Inc()
	}
	return nil
}

// noteTold does not wait for the broker's word of the receipt.
func (g *Guard) noteTold(e conversation.Ended) {
	g.update(func(now time.Time) { g.applyEnding(broker.Change{Record: e.Receipt()}, now) })
}

// clearLine runs when the mover has nothing to store, so it sees all that was given back.
func (g *Guard) clearLine(ctx context.Context) (ran bool) {
	heard := locked(g, func() int { return g.endings.clearings })
	if heard == 0 {
		return false
	}
	err := conversation.Clearing{
		Teller: g.teller(), Actor: g.Replica, Told: g.noteTold,
		Find: func(id string) (e conversation.Ended, ended, told bool) {
			g.mu.Lock()
			defer g.mu.Unlock()
			e, ended = g.endings.Find(id, time.Now())
			return e, ended, g.endings.Notified(e)
		},
		Cleared: func(event state.Event) {
			g.Metrics.DeadLetters[policy.ConversationEnded].Inc()
			g.Emit(event)
		},
	}.Run(ctx)
	if err != nil && ctx.Err() == nil {
		g.Log.Warn("messages of an ended conversation may stay first in line until the queue is enabled", zap.Error(err))
	}
	g.update(func(time.Time) { g.endings.clearings -= heard })
	return true
}
