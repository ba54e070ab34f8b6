// Package state reads and writes what replicas and operators share about a
// queue, and the events that tell of it.
package state

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// Note says who changed a queue's state, when and why. It is the stored value
// of the records of kinds queue, disabled, enabled and owner.
type Note struct {
	Reason string    `json:"reason,omitzero"`
	Time   time.Time `json:"time"`
	Actor  string    `json:"actor"`
}

// Replica is a running sidecar's answer about one queue.
type Replica struct {
	ID     string       `json:"id"`
	State  policy.State `json:"state"`
	Reason string       `json:"reason"`
	Since  time.Time    `json:"since,omitzero"`
	Held   int          `json:"held"` // messages taken from the broker and not yet settled
	// Trouble is what its guard knows of.
	Trouble Troubles `json:"trouble,omitzero"`

	PausedGroups []policy.PausedGroup `json:"paused_groups,omitzero"`
	Rate         float64              `json:"rate,omitzero"` // offers a second, while they are limited

	Conversations *Conversations `json:"conversations,omitzero"` // nil from a release that does not say

	// Of a queue on which one replica works at a time.
	Role                 Role   `json:"role,omitzero"`
	BlockedConversations int    `json:"blocked_conversations,omitzero"`
	Disorder             string `json:"disorder,omitzero"` // why an ordered queue's order is not kept
}

// Conversations is how a replica tells a queue's conversations apart, and how long it has an end last.
type Conversations struct {
	Header    string `json:"header,omitzero"`
	Ordered   bool   `json:"ordered,omitzero"`
	TTLMillis int64  `json:"ttl_ms,omitzero"`
}

// Role says whether a replica is the one that works on a queue.
type Role string

// The roles. A replica whose app wants no messages has none.
const (
	Owner   Role = "owner"
	Standby Role = "standby"
)

// Answer is a running sidecar's reply to a status request.
type Answer struct {
	ID     string             `json:"id,omitzero"`
	Queues map[string]Replica `json:"queues"` // those that it guards, by name
	// Trouble is what its listener knows of, by the queue's name or [NoQueue]. The queue may have no guard.
	Trouble map[string]Troubles `json:"trouble,omitempty"`
}

// AllTrouble returns the trouble of the guards and of the listener, with an entry for each guarded queue.
func (a Answer) AllTrouble() map[string]Troubles {
	all := make(map[string]Troubles, len(a.Queues))
	maps.Copy(all, a.Trouble)
	for name, r := range a.Queues {
		all[name] = slices.Concat(r.Trouble, all[name])
	}
	return all
}

// Queue is one queue's shared state.
type Queue struct {
	broker.Guarded
	Name    string
	Records broker.Records
}

// Open returns the state of the named queue, without I/O.
func Open(b broker.Broker, name string) (Queue, error) {
	q, err := b.Queue(name)
	return Queue{Guarded: q, Name: name, Records: b.Records()}, err
}

// Disable stops the queue on every replica. It reports false, and keeps the
// first reason, if the queue was disabled already.
func (q Queue) Disable(ctx context.Context, note Note) (bool, error) {
	if disabled, err := q.Switch(ctx, broker.SwitchDisabled); err != nil || disabled {
		return false, err
	}
	// The reason goes first, so that no one sees the switch without it.
	if err := q.put(ctx, broker.KindDisabled, note); err != nil {
		return false, err
	}
	return true, q.SetSwitch(ctx, broker.SwitchDisabled, true)
}

// Explain replaces the note of a queue that is disabled.
func (q Queue) Explain(ctx context.Context, note Note) error {
	return q.put(ctx, broker.KindDisabled, note)
}

// Enable starts the queue on every replica. Those that are paused, and not
// disabled, resume when they hear of the record.
func (q Queue) Enable(ctx context.Context, note Note) error {
	if err := q.SetSwitch(ctx, broker.SwitchDisabled, false); err != nil {
		return err
	}
	return q.put(ctx, broker.KindEnabled, note)
}

// Switches is the reading of a queue's switches.
type Switches struct {
	Disabled, HandlingOff bool
}

// Switches reads the queue's switches.
func (q Queue) Switches(ctx context.Context) (s Switches, err error) {
	if s.Disabled, err = q.Switch(ctx, broker.SwitchDisabled); err != nil {
		return s, err
	}
	s.HandlingOff, err = q.Switch(ctx, broker.SwitchHandlingOff)
	return s, err
}

// StoreAsDead stores a dead letter for a message that Line is visiting, and reports
// whether the visit may now remove the message. The letter keeps the copy's id, so two
// processes that do this at once make one dead letter.
func (q Queue) StoreAsDead(ctx context.Context, w broker.Waiting, death broker.Death) (remove bool, err error) {
	err = q.Store(ctx, []broker.Copy{{ID: w.ID, Place: broker.PlaceDead, Death: &death, Ledger: w.Ledger, Original: w.Original}})[0]
	return err == nil, err
}

func (q Queue) put(ctx context.Context, kind broker.Kind, note Note) error {
	value, err := json.Marshal(note)
	if err != nil {
		return fmt.Errorf("encoding a note: %w", err)
	}
	return q.Records.Put(ctx, broker.Record{Key: broker.Key{Kind: kind, Queue: q.Name}, Value: value})
}

// BeginOwning records the queue's new owner, and reports whether the last one left without [Queue.EndOwning].
func (q Queue) BeginOwning(ctx context.Context, note Note) (unclean bool, err error) {
	last, err := q.Records.List(ctx, q.Name, broker.KindOwner)
	if err != nil {
		return false, err
	}
	return len(last) > 0, q.put(ctx, broker.KindOwner, note)
}

// EndOwning records that the owner has given back all that it held.
func (q Queue) EndOwning(ctx context.Context) error {
	return q.Records.Delete(ctx, broker.Key{Kind: broker.KindOwner, Queue: q.Name})
}
