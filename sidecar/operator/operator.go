// Package operator holds what a person can see of guarded queues and do to
// them. It talks to the broker alone, so it needs no running sidecar. Callers
// only present its results, whose JSON forms are what outside programs read.
package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// actionTimeout bounds every action but a walk through messages.
	actionTimeout = 20 * time.Second
	// recordTimeout bounds the recording of an event, whose failure does not fail the action.
	recordTimeout = 10 * time.Second
)

// ErrBadInput marks a request that could never succeed as it is.
var ErrBadInput = errors.New("bad input")

// Operator acts for one person on one broker. It is safe for concurrent use,
// and cheap to copy for another Actor.
type Operator struct {
	Broker broker.Broker
	Actor  string // who the events and status name
	// Configured lists the queues that the configuration names. They can be
	// switched before they exist.
	Configured []string
	// Config has the queues' policies, and says where notices and events go.
	Config  config.Config
	Origins config.Origins // of Config
	Log     *zap.Logger    // is told of failures that leave the action done
	// Progress, if it is set, is told how far a long action has come, as often as
	// for each message. It must return quickly.
	Progress func(Progress)
	// Unmask shows and searches what redact lists. Whoever sets it calls [Operator.Audit].
	Unmask bool

	seen string // see [Operator.Having]
}

// queue is an operator's handle on a queue, and on the state that its replicas share.
type queue struct {
	broker.Operated
	naming
	state state.Queue
	found broker.Counts // as find saw them
}

// open returns the named queue, without I/O.
func (o Operator) open(name string) (queue, error) {
	q, err := o.Broker.Queue(name)
	return queue{Operated: q, naming: o.namingOf(name), state: state.Queue{Guarded: q, Name: name, Records: o.Broker.Records()}}, err
}

// find returns a queue that exists, or that antidote has known: dead letters
// outlive their queue. Any other name is taken for a typing error.
func (o Operator) find(ctx context.Context, name string) (queue, error) {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	q, err := o.open(name)
	if err != nil {
		return q, err
	}
	// What a command finds, or does not, means less after a loss. Counts reports a broker that cannot be asked.
	lost, err := q.Lost(ctx)
	if err != nil && ctx.Err() != nil {
		return q, err // It says what took the time, which Counts could not.
	}
	if len(lost) > 0 {
		o.Log.Error("messages or records of the queue may be lost: an expires policy or a person has deleted some of antidote's queues",
			zap.String("queue", name), zap.Strings("deleted", lost))
	}
	if q.found, err = q.Counts(ctx); !errors.Is(err, broker.ErrNoQueue) {
		return q, err
	}
	notes, err := state.ReadNotes(ctx, q.state.Records, name)
	if _, known := notes[name]; err != nil || known || len(lost) > 0 {
		return q, err
	}
	return q, unknownQueue(name)
}

func unknownQueue(name string) error {
	return fmt.Errorf("%q: %w, and antidote has no record of it; check the name, the vhost or account, and broker.prefix", name, broker.ErrNoQueue)
}

// change applies an action to a queue, and publishes the event that it returns, if any.
func (o Operator) change(ctx context.Context, name string, act func(context.Context, queue) (*state.Event, error)) error {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	q, err := o.find(ctx, name)
	expected := errors.Is(err, broker.ErrNoQueue) && slices.Contains(o.Configured, name)
	if err != nil && !expected {
		return err
	}
	event, err := act(ctx, q)
	if err != nil || event == nil {
		return err
	}
	o.announce(ctx, name, *event)
	return nil
}

func (o Operator) note(reason string) state.Note {
	return state.Note{Reason: reason, Time: clock.Now().UTC(), Actor: o.Actor}
}
