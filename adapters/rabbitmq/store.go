package rabbitmq

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// absenceLife is how long an absence is remembered, which bounds the harm of news that was never heard.
	absenceLife = 10 * time.Minute
	// commandLife is how long a process that hears no news remembers an absence.
	// A command asks after the same things several times in a row.
	commandLife = 3 * time.Second
)

// store is the queues that antidote keeps for one of the user's, or for none, with
// the exchange that leads to them. A login needs rights to its own stores only.
//
// Each queue is made at its first use, and a flag says that it was. So a queue that
// is missing was either never needed or has been lost, and the flag tells which.
type store struct {
	*vhost
	owner string // the user's queue, or "" for the shared store
	net   *safetyNet
	index index

	registry registryReader // of the shared store

	tallyWrites tallyWrites

	touched         stopwatch // when any replica last kept the store's queues from expiring
	announcingTouch atomic.Bool
	keptPresence    stopwatch // see [store.presenceIsDue]

	stirred, lookedAtNet stopwatch // see [store.netRests]
	announced            stopwatch

	life context.Context // ends at Close, or when the queue is forgotten
	end  context.CancelFunc

	making   sync.Map // of *sync.Mutex, by role
	failures sync.Map // of creationFailure, by the queue's name

	mu sync.Mutex
	// The broker logs every question about what is not there. So this process
	// remembers what is absent, and for long while it hears the store's news.
	following atomic.Bool
	absentAt  map[string]time.Time // by name
	present   map[string]bool      // flags that were seen, by name
	ensured   map[role]bool        // this process has made or checked all that a copy needs
	change    chan struct{}        // is closed when any of these is forgotten
}

func newStore(v *vhost, owner string) *store {
	s := &store{vhost: v, owner: owner, change: make(chan struct{})}
	s.life, s.end = context.WithCancel(v.ctx)
	s.net, s.registry.turn = &safetyNet{store: s}, make(chan struct{}, 1)
	s.invalidate()
	return s
}

func (s *store) name(r role) string {
	if r == roleNet {
		return s.names.of(string(r), s.names.inStream(s.owner))
	}
	return s.names.of(string(r), s.owner)
}

func (s *store) exchange() exchange       { return s.names.places(s.owner) }
func (s *store) newsExchange() exchange   { return s.names.news(s.owner) }
func (s *store) madeFlag(r role) exchange { return s.names.flag("made."+string(r), s.owner) }

// nettedRoles lists those whose messages can fall into the net, in the order in which messages pass them.
func (s *store) nettedRoles() []role {
	if s.owner == "" {
		return []role{roleRegistry}
	}
	return []role{roleReady, roleFirst, roleSuspects, roleBlocked, roleDead, roleRecords}
}

// roles lists all the queues that a store may have to keep, with the net last.
func (s *store) roles(ctx context.Context) ([]role, error) { return s.rolesBy(ctx, s.readRecords) }

func (s *store) rolesBy(ctx context.Context, read recordReader) ([]role, error) {
	// Most stores have never been used, which one question shows. Format 1 made dead letters without the exchange.
	if used, err := s.hasFlag(ctx, s.exchange()); !used && s.owner != "" {
		return []role{roleDead}, err
	}
	if s.owner == "" {
		return slices.Concat(s.nettedRoles(), auditRoles(), []role{rolePresence, roleNet}), nil
	}
	delays, err := s.index.items(ctx, kindWait, s.isFollowing(), read)
	waits := mapped(delays, func(item string) role { return role(waitPrefix + item) })
	return slices.Concat(waits, s.nettedRoles(), []role{roleLease, roleNet}), err
}

// invalidate drops all that is remembered of which queues and flags exist.
func (s *store) invalidate() {
	s.mu.Lock()
	s.present, s.ensured = map[string]bool{}, map[role]bool{}
	s.mu.Unlock()
	s.invalidateAbsences()
}

// invalidateAbsences drops what is remembered as absent, and wakes those who wait for a queue to be made.
func (s *store) invalidateAbsences() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.absentAt = map[string]time.Time{}
	close(s.change)
	s.change = make(chan struct{})
}

// changed returns a channel that is closed when something may have been made.
func (s *store) changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.change
}

// unlessAbsent asks whether a name exists by calling there, unless the name is remembered as absent.
func (s *store) unlessAbsent(ctx context.Context, name string, there func() (bool, error)) (bool, error) {
	s.mu.Lock()
	at, change, following := s.absentAt[name], s.change, s.isFollowing()
	s.mu.Unlock()
	if age := time.Since(at); following && age < absenceLife || age < commandLife && !s.news.started.Load() {
		// What is remembered holds only while the broker is reached.
		return false, s.Ping(ctx)
	}
	found, err := there()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && !found && change == s.change {
		s.absentAt[name] = time.Now()
	}
	return found, err
}

// has reports whether a role's queue has been made. It may have been lost since.
func (s *store) has(ctx context.Context, r role) (bool, error) {
	if used, err := s.hasFlag(ctx, s.exchange()); !used {
		return false, err
	}
	return s.hasFlag(ctx, s.madeFlag(r))
}

// hasFlag reports whether an exchange is there that, once made, stays until the queue is retired.
func (s *store) hasFlag(ctx context.Context, e exchange) (bool, error) {
	if s.knows(e) {
		return true, nil
	}
	found, err := s.unlessAbsent(ctx, e.name, func() (bool, error) { return s.hasExchange(ctx, e) })
	if found {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.present[e.name] = true
	}
	return found, err
}

func (s *store) knows(flag exchange) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.present[flag.name]
}

// placeState is what has become of a role's queue.
type placeState int

const (
	absent placeState = iota
	present
	lost      // it was made, and the broker or a person has deleted it
	unflagged // it is there, and format 1 made it
)

// presumedState is stateOf, but takes a queue that was made to be present.
func (s *store) presumedState(ctx context.Context, r role) (placeState, error) {
	if made, err := s.has(ctx, r); made {
		return present, nil
	} else if err != nil || r != roleDead {
		return absent, err
	}
	if there, err := s.unlessAbsent(ctx, s.name(r), func() (bool, error) { return s.hasFormat1DeadLetters(ctx) }); !there {
		return absent, err
	}
	return unflagged, nil
}

func (s *store) stateOf(ctx context.Context, r role) (placeState, error) {
	if state, err := s.presumedState(ctx, r); state != present {
		return state, err
	}
	if there, err := s.hasQueue(ctx, s.name(r)); there || err != nil {
		return present, err
	}
	// Retire deletes the flag before the queue.
	made, err := s.hasExchange(ctx, s.madeFlag(r))
	if made {
		return lost, nil
	}
	s.invalidate()
	return absent, err
}

// rolesThatAre lists the roles whose queues are in one of some states.
func (s *store) rolesThatAre(ctx context.Context, read recordReader, states ...placeState) (found []role, err error) {
	roles, err := s.rolesBy(ctx, read)
	if err != nil {
		return nil, err
	}
	for _, r := range roles {
		if state, err := s.stateOf(ctx, r); err != nil {
			return nil, err
		} else if slices.Contains(states, state) {
			found = append(found, r)
		}
	}
	return found, nil
}

// depth returns the true counts of a role's queue, without the net. One that is not there has none.
func (s *store) depth(ctx context.Context, r role) (amqp.Queue, error) {
	if state, err := s.presumedState(ctx, r); state == absent {
		return amqp.Queue{}, err
	}
	found, err := s.count(ctx, s.name(r))
	if errors.Is(err, broker.ErrNoQueue) {
		_, err = s.stateOf(ctx, r) // It notices a queue that was retired.
	}
	return found, err
}
