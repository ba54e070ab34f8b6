package broker

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

// Records is the one store of small facts that outlive a replica. The last
// write of a key wins.
type Records interface {
	// Put writes a record durably. It creates the store if need be.
	Put(ctx context.Context, r Record) error
	// Delete removes a record, if it is there.
	Delete(ctx context.Context, key Key) error
	// List returns the unexpired records of the given kinds, of one queue or of
	// EveryQueue, in no set order. Those of a newer format are passed over and left alone.
	// Of EveryQueue, it may return those that it found beside ErrListLost.
	List(ctx context.Context, queue string, kinds ...Kind) ([]Record, error)
	// Watch calls changed, until Close, with each Put, Delete and SetSwitch by any
	// process, for at least the queues that this one has prepared. It passes a Change
	// with no kind each time it starts to listen, to all queues or to the one that
	// the Change names, as any change may have been missed before. Expiry is silent.
	// A write may be passed over if a later one of its key is passed.
	// Watch is called at most once, and changed returns quickly.
	Watch(changed func(Change))
}

// ErrListLost says that the broker has deleted the list of queues, so only a queue that is named can be found.
var ErrListLost = errors.New("antidote cannot list the queues; name a queue to see it")

// EveryQueue asks [Records.List] for the records of all queues that the login may read.
const EveryQueue = ""

// Change is a write to the records. Of a switch, only the key counts.
type Change struct {
	Record
	Deleted bool
}

// Kind is a family of records.
type Kind string

// The kinds of record.
const (
	KindQueue     Kind = "queue"     // a queue is guarded
	KindDisabled  Kind = "disabled"  // why a queue was last disabled
	KindEnabled   Kind = "enabled"   // who last enabled a queue
	KindLost      Kind = "lost"      // the broker deleted one of antidote's places; Item is its name
	KindReplica   Kind = "replica"   // a replica is running; Item is its id
	KindTurn      Kind = "turn"      // a guard is offering a suspect alone; Item names the guard
	KindTally     Kind = "tally"     // what a guard has seen of the app; Item names the guard
	KindLoop      Kind = "loop"      // what is known of the app's own retry loop
	KindOutlasted Kind = "outlasted" // no longer written or read, but retiring a queue deletes it
	KindStored    Kind = "stored"    // there is a new copy that no source is handed, such as a suspect; adapters write it
	KindSwitch    Kind = "switch"    // only watched: Item names the Switch
	KindHeld      Kind = "held"      // only watched: how many messages a replica holds; Item is its id

	KindConversation Kind = "conversation" // a conversation has ended; Item is its id
	KindNotified     Kind = "notified"     // its sender has been told

	KindOwner   Kind = "owner"   // a replica has begun to own the queue, and has not ended that cleanly
	KindRequest Kind = "request" // something is asked of the owner; Item names the request
	KindAnswer  Kind = "answer"  // the owner's answer to the request of that Item
)

// Key names a record. Its JSON form is a stored format.
type Key struct {
	Kind  Kind   `json:"kind"`
	Queue string `json:"queue,omitzero"`
	Item  string `json:"item,omitzero"`
}

// Record is one fact. Its JSON form is a stored format.
type Record struct {
	Key
	Value   json.RawMessage `json:"value,omitzero"`
	Expires time.Time       `json:"expires,omitzero"` // zero: never
}

// Of reports whether the key is of a queue, which may be EveryQueue.
func (k Key) Of(queue string) bool { return queue == EveryQueue || k.Queue == queue }

// Expired reports whether the record no longer counts.
func (r Record) Expired(now time.Time) bool {
	return !r.Expires.IsZero() && now.After(r.Expires)
}
