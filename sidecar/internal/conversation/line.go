package conversation

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// Teller tells the senders of one queue's messages, once for each ending.
type Teller struct {
	*Notifier
	Queue  state.Queue
	Header string
	Log    *zap.Logger
}

// Tell sends the notice with m, and records that. It reports false if it cannot
// be delivered, so that a later message may try again. After an error the
// broker is away.
func (t Teller) Tell(ctx context.Context, e Ended, m *broker.Message) (told bool, err error) {
	err = t.notify(ctx, e, t.Header, m)
	if errors.Is(err, broker.ErrUndeliverable) {
		t.Log.Warn("cannot tell the sender that its conversation has ended",
			zap.String("conversation", e.ID), zap.String("address", t.Address(m)), zap.Error(err))
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := t.Queue.Records.Put(ctx, e.Receipt()); err != nil {
		t.Log.Debug("cannot record a notice, so it may be sent again", zap.Error(err))
	}
	return true, nil
}

// Clearing dead-letters the messages of ended conversations that wait first in
// line or as suspects, where no replica is reading them.
type Clearing struct {
	Teller
	Actor string
	// Find reports whether a conversation has ended, and whether its sender was told.
	Find func(id string) (e Ended, ended, told bool)
	// Told is called after each notice, and Cleared with the event of each dead letter.
	Told    func(Ended)
	Cleared func(state.Event)
}

// Run leaves alone what a replica may hold: that replica deals with it.
func (c Clearing) Run(ctx context.Context) error {
	tried := map[string]bool{}
	return c.Queue.Line(ctx, func(w broker.Waiting) (remove bool, err error) {
		if w.Err != nil || w.Handed {
			return false, nil //nolint:nilerr // One that cannot be decoded stays where it is.
		}
		e, ended, told := c.Find(Of(w.Message, c.Header))
		if !ended {
			return false, nil
		}
		if !told && !tried[e.ID] && c.Address(w.Message) != "" {
			tried[e.ID] = true
			if told, err = c.Tell(ctx, e, w.Message); err != nil {
				return false, err
			} else if told {
				c.Told(e)
			}
		}
		now := time.Now().UTC()
		reason := e.Abandon(&w.Ledger, c.Actor, now).Reason
		if remove, err = c.Queue.StoreAsDead(ctx, w, broker.Death{Reason: reason, Time: now, Replica: c.Actor}); remove {
			c.Cleared(state.Event{
				Type: state.MessageDeadLettered, Time: now, Queue: c.Queue.Name, Actor: c.Actor, Reason: string(reason),
				ID: w.ID, MessageID: state.ShownID(w.Message.ID), Attempts: w.Ledger.Attempts, Conversation: e.ID,
			})
		}
		return remove, err
	})
}
