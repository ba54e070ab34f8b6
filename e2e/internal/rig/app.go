package rig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Handler is an app, whatever its door. It is called concurrently, and always in
// the test's own process.
type Handler func(Message) Reply

// Message is one offer, as the app sees it.
type Message struct {
	Queue, ID, Subject, ContentType string
	Attempt, Cycle                  int // from 1 and from 0, also where the door sends none at first
	Last                            bool
	Headers                         map[string]string // the producer's, by name in lower case
	Body                            []byte
	TraceParent, TraceState         string // those that an HTTP door passes beside the headers
}

// Is reports whether the message is one of the [Orders] of that name.
func (m Message) Is(name string) bool { return strings.HasPrefix(m.ID, name+"-") }

// Outcome is what an app does with a message.
type Outcome string

// The outcomes.
const (
	Success Outcome = "success"
	Failure Outcome = "failure"
	Poison  Outcome = "poison"
	Crash   Outcome = "crash" // the app's process exits; see [Pod.StartChildApp]
)

// Reply is an app's answer. A door leaves out what it cannot carry.
type Reply struct {
	Outcome Outcome
	Error   string
	Delay   time.Duration // in whole seconds
	End     int           // with Poison, the code that ends the conversation; only HTTP doors carry it
}

// Every test fails if a sidecar's log holds one of these.
const (
	BodySecret  = "card-4111"
	ReplySecret = "no-such-customer"
)

// The usual replies.
var (
	Succeed = Reply{Outcome: Success}
	Fail    = Reply{Outcome: Failure, Error: ReplySecret}
	Reject  = Reply{Outcome: Poison, Error: ReplySecret}
)

// Healthy is an app that succeeds with every message.
func Healthy(Message) Reply { return Succeed }

// Answer returns an app that gives the reply to the [Orders] of that name, and
// succeeds with all others.
func Answer(name string, reply Reply) Handler { return Replies(map[string]Reply{name: reply}) }

// Replies is [Answer] for several names.
func Replies(byName map[string]Reply) Handler {
	return func(m Message) Reply {
		for name, reply := range byName {
			if m.Is(name) {
				return reply
			}
		}
		return Succeed
	}
}

// Orders returns n messages, with the ids name-0, name-1 and so on.
func Orders(name string, n int) []testbroker.Message {
	orders := make([]testbroker.Message, n)
	for i := range orders {
		id := fmt.Sprintf("%s-%d", name, i)
		orders[i] = testbroker.Message{
			ID: id, ContentType: "application/json", Headers: map[string]string{"tenant": "acme"},
			Body: fmt.Appendf(nil, `{"order":%q,"card":%q}`, id, BodySecret),
		}
	}
	return orders
}

// Call is the record of one offer.
type Call struct {
	Message
	Pod *Pod
	At  time.Time
	// These are zero until the handler returns.
	Answered time.Time
	Outcome  Outcome
}

func (p *Pod) recording(handle Handler) Handler {
	r := p.rig
	if r.Unrecorded {
		return handle
	}
	return func(m Message) Reply {
		call := &Call{Message: m, Pod: p, At: time.Now()}
		r.mu.Lock()
		r.calls = append(r.calls, call)
		r.mu.Unlock()
		reply := handle(m)
		r.mu.Lock()
		defer r.mu.Unlock()
		call.Answered, call.Outcome = time.Now(), reply.Outcome
		return reply
	}
}

// Calls returns the offers to all the rig's apps so far, in order, by message id.
func (r *Rig) Calls() map[string][]Call {
	r.mu.Lock()
	defer r.mu.Unlock()
	byID := map[string][]Call{}
	for _, call := range r.calls {
		byID[call.ID] = append(byID[call.ID], *call)
	}
	return byID
}

// CallsInTurn returns the offers to all the rig's apps so far, in order.
func (r *Rig) CallsInTurn() (calls []Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, call := range r.calls {
		calls = append(calls, *call)
	}
	return calls
}

// AwaitCalls waits until the message has been offered n times, and returns its offers.
func (r *Rig) AwaitCalls(id string, n int) []Call {
	r.t.Helper()
	var calls []Call
	testbroker.Await(r.t, func() error {
		if calls = r.Calls()[id]; len(calls) < n {
			return fmt.Errorf("%s was offered %d times, want %d", id, len(calls), n)
		}
		return nil
	})
	return calls
}

// AwaitSuccess waits until an app has succeeded with each of the messages.
func (r *Rig) AwaitSuccess(messages ...testbroker.Message) {
	r.t.Helper()
	left := slices.Clone(messages)
	testbroker.Await(r.t, func() error {
		calls := r.Calls()
		left = slices.DeleteFunc(left, func(m testbroker.Message) bool {
			return slices.ContainsFunc(calls[m.ID], func(c Call) bool { return c.Outcome == Success })
		})
		if len(left) > 0 {
			return fmt.Errorf("%d of %d messages have not succeeded, such as %s", len(left), len(messages), left[0].ID)
		}
		return nil
	})
}

// ExpectOffers checks that each of the messages was offered exactly n times.
func (r *Rig) ExpectOffers(n int, messages ...testbroker.Message) {
	r.t.Helper()
	calls := r.Calls()
	var wrong []error
	for _, m := range messages {
		if got := len(calls[m.ID]); got != n {
			wrong = append(wrong, fmt.Errorf("%s was offered %d times, want %d", m.ID, got, n))
		}
	}
	if len(wrong) > 0 {
		r.t.Errorf("%d of %d messages, such as:\n%v", len(wrong), len(messages), errors.Join(wrong[:min(len(wrong), 5)]...))
	}
}

const restartPause = 50 * time.Millisecond

// keepRunning calls run again whenever it ends, until ctx does. It returns the
// last error that came before that.
func keepRunning(ctx context.Context, run func() error) (last error) {
	for {
		if err := run(); ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(restartPause):
		}
	}
}
