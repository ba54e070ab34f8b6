package operator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// maxFound bounds a search for an id that a producer gives to every message.
	maxFound = 100
	// maxSoughtID is longer than any id that a broker carries.
	maxSoughtID = 64 << 10
	// searchesAtOnce is low, as each may have the broker send all that it holds for a queue.
	searchesAtOnce = 4
)

// Beside antidote's places, a message can be in these, which cannot be searched.
const (
	InQueue   broker.Place = "queue"   // the user's
	InSidecar broker.Place = "sidecar" // its memory, or its app
)

// Search is the result of [Operator.Find].
type Search struct {
	ID         string       `json:"id"`
	Queues     int          `json:"queues"` // how many it looked at
	Found      []Found      `json:"found"`
	More       int          `json:"more"` // how many were found after the first 100
	Unsearched []Unsearched `json:"unsearched"`
}

// Found says where a message is, and how it came there. It has no headers and no body.
type Found struct {
	Queue        string         `json:"queue"`
	Place        broker.Place   `json:"place"`
	ID           string         `json:"id,omitzero"` // by which that place's commands know it
	MessageID    string         `json:"message_id"`
	Subject      string         `json:"subject"`
	Conversation string         `json:"conversation,omitzero"`
	Reason       policy.Reason  `json:"reason,omitzero"` // of a dead letter or a retry
	Error        string         `json:"error"`
	Attempts     int            `json:"attempts"`
	History      []policy.Entry `json:"history"`
	DueAt        time.Time      `json:"due_at,omitzero"`
	DeadAt       time.Time      `json:"dead_at,omitzero"`
	// Brief says that the queue's owner has told of it, with no subject and no history.
	Brief bool `json:"brief,omitzero"`
}

// Unsearched is somewhere that the message may be.
type Unsearched struct {
	Queue string       `json:"queue,omitzero"` // is left out if it is not known which
	Place broker.Place `json:"place,omitzero"` // is left out for all of them
	Count int          `json:"count,omitzero"` // of the messages there, if that is known
	Why   string       `json:"why"`
}

// Find looks for a message in all of antidote's places of the named queues or, given none, of every queue. The id is the
// message's own, or one that a command has shown. It changes nothing, and a place that fails stops no other.
func (o Operator) Find(ctx context.Context, id string, names ...string) (Search, error) {
	result := Search{ID: id, Found: []Found{}, Unsearched: []Unsearched{}}
	if strings.TrimSpace(id) == "" || len(id) > maxSoughtID {
		return result, fmt.Errorf("%w: want the id of a message", ErrBadInput)
	}
	status, err := o.Status(ctx, slices.Compact(slices.Sorted(slices.Values(names)))...)
	if err != nil && len(status.Queues) == 0 {
		return result, err
	} else if err != nil {
		result.Unsearched = append(result.Unsearched, Unsearched{Why: err.Error()})
	}
	o.Progress = nil
	searches := make([]search, len(status.Queues))
	var searching errgroup.Group
	searching.SetLimit(searchesAtOnce)
	for i, q := range status.Queues {
		searches[i] = search{Operator: o, id: id, status: q}
		searching.Go(func() error { searches[i].run(ctx); return nil })
	}
	_ = searching.Wait()
	for _, s := range searches {
		room := min(maxFound-len(result.Found), len(s.found))
		result.Found, result.More = append(result.Found, s.found[:room]...), result.More+s.matches-room
		result.Unsearched = append(result.Unsearched, s.unsearched...)
	}
	result.Queues = len(searches)
	return result, context.Cause(ctx)
}

// search is the part of a [Search] that is about one queue.
type search struct {
	Operator
	id     string
	status QueueStatus
	queue  queue
	mask   mask

	found      []Found
	matches    int
	unsearched []Unsearched
	read       map[broker.Place]int
	unreadable map[broker.Place]int
}

func (s *search) run(ctx context.Context) {
	q := s.status
	if q.Waiting+q.Retrying+q.Blocked+q.Dead > 0 {
		s.searchPlaces(ctx)
	}
	if len(q.Lost) > 0 {
		s.miss("", 0, "the broker has deleted these with whatever they held: "+strings.Join(q.Lost, ", "))
	}
	if n := q.Waiting - s.read[broker.PlaceFirst] - s.read[broker.PlaceSuspects] - s.read[broker.PlaceReady]; n > 0 {
		s.miss(InQueue, n, "antidote has not taken them yet, and reading them would count as a delivery")
	}
	for _, r := range q.Replicas {
		if r.Held > 0 {
			s.miss(InSidecar, r.Held, r.ID+" has them in memory, for its app or for a retry within seconds")
		}
	}
	for _, r := range q.Silent {
		s.miss(InSidecar, 0, r.ID+" did not say what it has in memory")
	}
}

func (s *search) miss(place broker.Place, count int, why string) {
	s.unsearched = append(s.unsearched, Unsearched{Queue: s.status.Name, Place: place, Count: count, Why: why})
}

// searchPlaces goes through the places in the order in which messages pass them, so that few are missed on their way.
func (s *search) searchPlaces(ctx context.Context) {
	var err error
	if s.queue, err = s.open(s.status.Name); err == nil {
		s.mask, err = s.maskOf(ctx, s.status.Name)
	}
	if err != nil {
		s.miss("", 0, err.Error())
		return
	}
	s.read, s.unreadable = map[broker.Place]int{}, map[broker.Place]int{}
	searched := func(err error, places ...broker.Place) {
		for _, place := range places {
			if err != nil {
				s.miss(place, 0, err.Error())
			} else if n := s.unreadable[place]; n > 0 {
				s.miss(place, n, "this version of antidote cannot read them")
			}
		}
	}
	retries := newRetryLook(s.queue, func(d broker.Stored) error { s.look(d); return nil })
	unswept := retries.sweep(ctx, broker.PlaceRetry)
	searched(unswept, broker.PlaceRetry)
	searched(retries.sweep(ctx, broker.PlaceReady), broker.PlaceReady)
	searched(s.queue.Line(ctx, func(w broker.Waiting) (bool, error) { s.look(storedOf(w)); return false, nil }), broker.PlaceFirst, broker.PlaceSuspects)
	if s.status.Blocked > 0 {
		searched(s.searchBlocked(ctx), broker.PlaceBlocked)
	}
	searched(s.queue.DeadLetters(ctx, func(d broker.DeadLetter) error {
		d.Place = broker.PlaceDead
		s.look(d)
		return nil
	}), broker.PlaceDead)
	if s.matches == 0 && unswept == nil {
		if err := retries.follow(ctx, s.status.Retrying); err != nil {
			searched(err, broker.PlaceRetry)
		}
	}
}

func storedOf(w broker.Waiting) broker.Stored {
	return broker.Stored{ID: w.ID, Place: w.Place, DueAt: w.Ledger.DueAt, Ledger: w.Ledger, Message: w.Message, Err: w.Err}
}

func (s *search) sweep(ctx context.Context, place broker.Place) error {
	return s.queue.SweepWaiting(ctx, place, func(batch []broker.Stored, _ broker.Release) error {
		for _, d := range batch {
			s.look(d)
		}
		return nil
	})
}

// isSought reports whether an id is the one that is sought, which may have been pasted with spaces around it.
func (s *search) isSought(id string) bool { return id == s.id || id == strings.TrimSpace(s.id) }

func (s *search) look(d broker.Stored) {
	if s.read[d.Place]++; d.Err != nil {
		s.unreadable[d.Place]++
		return
	}
	if !s.isSought(s.queue.idOf(d.Message, &d.Ledger)) && !s.isSought(d.Message.ID) && !s.isSought(d.ID) && !s.isSought(lastingID(&d)) {
		return
	}
	deadAt := d.Death.Time
	if d.Place == broker.PlaceRetry || d.Place == broker.PlaceReady {
		describeRetry(&d)
	}
	shown := s.mask.apply(&d).shown(s.conversationHeader(s.status.Name))
	s.add(Found{
		Place: d.Place, ID: d.ID, MessageID: shown.MessageID, Subject: shown.Subject, Conversation: shown.Conversation, Reason: shown.Reason,
		Error: shown.Error, Attempts: shown.Attempts, History: shown.History, DueAt: d.DueAt, DeadAt: deadAt,
	})
}

func (s *search) add(f Found) {
	if s.matches++; len(s.found) < maxFound {
		f.Queue = s.status.Name
		s.found = append(s.found, f)
	}
}

// searchBlocked reads the blocked messages where that needs no tenure, or where there is no owner. An owner that holds
// them knows only the first message of each conversation.
func (s *search) searchBlocked(ctx context.Context) error {
	if err := s.sweep(ctx, broker.PlaceBlocked); !errors.Is(err, broker.ErrHeld) {
		return err
	}
	listing, err := s.readBlocked(ctx, s.queue, "", func(w broker.Waiting) { s.look(storedOf(w)) })
	if err != nil || s.read[broker.PlaceBlocked] > 0 {
		return err
	}
	for _, b := range listing.Conversations {
		if b.MessageID == state.ShownID(s.id) || s.isSought(b.MessageID) {
			s.add(Found{
				Place: broker.PlaceBlocked, MessageID: b.MessageID, Conversation: b.ID, Error: s.mask.apart(b.Error),
				Attempts: b.Attempts, History: []policy.Entry{}, DueAt: b.DueAt, Brief: true,
			})
		}
	}
	if n := listing.Messages - len(listing.Conversations); n > 0 {
		s.miss(broker.PlaceBlocked, n, "the queue's owner holds them, and names only the first message of each conversation")
	}
	return nil
}
