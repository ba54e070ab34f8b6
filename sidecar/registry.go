package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/guard"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

var errStopped = errors.New("the sidecar has stopped")

// registry holds the process's guards, one for each queue. It is safe for
// concurrent use.
type registry struct {
	sidecar  *sidecar
	replica  string
	gate     guard.Gate
	notifier *conversation.Notifier

	mu     sync.Mutex
	guards map[string]*guard.Guard
	closed bool
}

func newRegistry(s *sidecar, replica string) *registry {
	return &registry{sidecar: s, replica: replica, notifier: conversation.NewNotifier(s.broker, s.config), guards: map[string]*guard.Guard{}}
}

// get returns the queue's guard, and starts it if need be. It does no I/O.
func (r *registry) get(name string) (*guard.Guard, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errStopped
	}
	if g := r.guards[name]; g != nil {
		return g, nil
	}
	s := r.sidecar
	queue, err := state.Open(s.broker, name)
	if err != nil {
		return nil, err
	}
	entry, _ := s.config.Covering(name)
	options := guard.Options{
		Queue: queue, Policy: entry.Policy, Replica: r.replica, Gate: &r.gate, Retiring: s.config.Retiring,
		Log: s.log, Metrics: s.metrics.Queue(name), Spans: s.traces.Queue(name), Emit: s.events.Emit, Notifier: r.notifier,
		// An app's choice of queue must not stop the process. The guard logs the cause.
		Unguardable: func(error) {},
	}
	if _, named := s.config.Named(name); named {
		options.Unguardable = s.fail
	}
	r.guards[name] = guard.Start(options)
	return r.guards[name], nil
}

// running returns the queue's guard if it has been started, and how many have been.
func (r *registry) running(name string) (g *guard.Guard, all int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.guards[name], len(r.guards)
}

func (r *registry) all() []*guard.Guard {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.guards))
}

// queues returns the guarded queues by name, for their metrics.
func (r *registry) queues() map[string]broker.Monitored {
	r.mu.Lock()
	defer r.mu.Unlock()
	queues := map[string]broker.Monitored{}
	for name := range r.guards {
		queues[name], _ = r.sidecar.broker.Queue(name) // The name was accepted when its guard started.
	}
	return queues
}

// changed passes a change of shared state to the guards that it may concern.
func (r *registry) changed(c broker.Change) {
	for _, g := range r.all() {
		if c.Queue == "" || c.Queue == g.Queue.Name {
			g.Changed(c)
		}
	}
}

// answer is this replica's reply to a status request.
func (r *registry) answer() []byte {
	answer := state.Answer{Queues: map[string]state.Replica{}}
	for _, g := range r.all() {
		answer.Queues[g.Queue.Name] = g.Status()
	}
	reply, _ := json.Marshal(answer) // it holds only strings, numbers and recent times
	return reply
}

func (r *registry) held() (messages int) {
	for _, g := range r.all() {
		messages += g.Status().Held
	}
	return messages
}

func (r *registry) drain(ctx context.Context) {
	each(r.all(), func(g *guard.Guard) { g.Drain(ctx) })
}

// close stops every guard, and lets no other start.
func (r *registry) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	each(r.all(), (*guard.Guard).Close)
}
