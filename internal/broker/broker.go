// Package broker holds the interfaces that an adapter fills. An adapter moves
// and stores what it is told to, and decides nothing.
package broker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Errors that say what the caller should do next. Any other may pass with time.
var (
	// ErrNoQueue: the user's queue is not there. It may be made later.
	ErrNoQueue = errors.New("the queue does not exist")
	// ErrUnguardable: the name or kind of the user's queue rules it out.
	ErrUnguardable = errors.New("cannot be guarded")
	// ErrTemporary is the ErrUnguardable of a queue that is not meant to outlast its readers, as a reply queue is not.
	ErrTemporary = fmt.Errorf("%w", ErrUnguardable)
	// ErrTooLarge: the broker refuses this copy for its size, and may take others.
	ErrTooLarge = errors.New("it is too large")
	// ErrNewer: what is stored has a later format, and must be left as it is.
	ErrNewer = errors.New("written by a newer version of antidote")
)

// Broker is one vhost or account. It reconnects by itself; while it is away,
// calls fail rather than wait. It is safe for concurrent use.
type Broker interface {
	// Ping returns nil if the broker is reached, and otherwise why it is not.
	Ping(ctx context.Context) error
	// SetClock sets package clock by the broker's clock, if that can be read, and keeps it
	// so until Close. It creates nothing that lasts. [Queue.Prepare] calls it.
	SetClock(ctx context.Context)
	// Queue returns a handle, without I/O, or ErrUnguardable for a bad name.
	Queue(name string) (Queue, error)
	// Records returns the state that all replicas share.
	Records() Records
	// Announce publishes an event for any subscriber.
	Announce(ctx context.Context, eventType string, payload []byte) error
	Audit
	// Send publishes a notice, and returns nil once it is kept at its address.
	Send(ctx context.Context, n Notice) error
	// Footprint does no I/O.
	Footprint(needs Needs) Footprint
	// Answer makes this process reply to Ask, across reconnects, until Close.
	// It is called at most once.
	Answer(reply func() []byte)
	// Ask returns the replies that running replicas give within wait.
	Ask(ctx context.Context, wait time.Duration) ([][]byte, error)
	// Close flushes what was sent, and returns when all goroutines have stopped.
	// Close every Source first.
	Close()
}

// Queue is one of the user's queues, with all that antidote keeps for it. An adapter
// provides the whole, and each caller holds only the part that it uses.
// Methods that only read create nothing, and take what is missing as empty.
type Queue interface {
	Guarded
	Operated
}

// common is the part of a [Queue] that both a guard and an operator use.
type common interface {
	Ownable
	// Prepare checks the user's queue and sets up what guarding it needs. Places may
	// be made at their first use. It is safe to repeat, and to run on several replicas at once.
	Prepare(ctx context.Context) error
	// Store writes the copies in order, and returns an error for each: nil means
	// that the broker has confirmed it. It never settles the originals. One
	// goroutine at a time calls it.
	Store(ctx context.Context, copies []Copy) []error
	// Switch reads a switch, which is off until it is set.
	Switch(ctx context.Context, s Switch) (bool, error)
	// SetSwitch sets a switch durably, then tells the watchers of Records, with
	// the key {KindSwitch, the queue, the switch}. It needs no Prepare.
	SetSwitch(ctx context.Context, s Switch, on bool) error
	// Line visits the messages of LaneFirst and then of LaneSuspects, in order,
	// until visit returns an error. It removes those for which visit says so. The
	// others keep their order, their ids and what Redelivered will say of them.
	// The broker may hold them meanwhile, so visit must not wait for a person.
	Line(ctx context.Context, visit func(Waiting) (remove bool, err error)) error
}

// Guarded is the part of a [Queue] that a guard uses.
type Guarded interface {
	common
	// Source starts a reader of one lane, with a window of zero. Call it after
	// Prepare. If what it reads is deleted, it prepares the queue again.
	Source(lane Lane, sink Sink) Source
	// FirstInLine returns how many messages of LaneFirst no one has been handed.
	FirstInLine(ctx context.Context) (int, error)
	// Ready returns how many messages of LaneReady no one has been handed.
	Ready(ctx context.Context) (int, error)
	// Suspects counts LaneSuspects. It counts as held only what may belong to a
	// process that has died, where the broker is slow to notice that.
	Suspects(ctx context.Context) (ready, held int, err error)
	// Forget reports true if the broker confirms that the user's queue is gone, that nothing
	// is stored for it, and that it is not disabled. A source with a window may count as
	// something stored. While the queue exists, Forget is one request and no use of it.
	//
	// After true, the handle is spent and its sources have stopped: Close them, and call nothing
	// else but [Records.Delete]. The process keeps nothing for the queue until [Broker.Queue]
	// makes a new handle.
	// All that another replica could be storing a message in stays on the broker.
	Forget(ctx context.Context) (gone bool, err error)
}

// Monitored is the part of a [Queue] that metrics are read from.
type Monitored interface {
	// Counts returns ErrNoQueue, with the other counts, if the user's queue is missing.
	Counts(ctx context.Context) (Counts, error)
	// Lost names the places that the broker has deleted with whatever they held. A name
	// stays until the place has been made again and its record of KindLost is deleted.
	Lost(ctx context.Context) ([]string, error)
	Switch(ctx context.Context, s Switch) (bool, error)
}

// Operated is the part of a [Queue] that an operator uses.
type Operated interface {
	common
	Monitored
	Repairs
	Waits
	Upkeep
	// Readers returns how many consumers of the user's queue the broker shows, or how many waiting pulls. Antidote's own count too.
	Readers(ctx context.Context) (int, error)
}

// Expiring is a Queue whose broker may delete it for having no consumer.
type Expiring interface {
	// KeepAlive says whether antidote is why the queue may have no consumer, and so
	// must keep it from expiring. It never blocks.
	KeepAlive(on bool)
}

// Reserving is a Queue that makes its places at their first use, on a broker where one that is made during a partition
// stays short of a replica.
type Reserving interface {
	// Reserve has the queue's first failure make the places that later ones will need, with those
	// for these delays and, if it is ordered, for blocked messages. It does no I/O.
	Reserve(delays []time.Duration, ordered bool)
}

// Undercounted is a Queue whose [Counts] leave out what replicas hold, so they must tell each other.
type Undercounted interface {
	// Tell passes a record to those who watch the queue's, and stores nothing.
	Tell(ctx context.Context, r Record) error
}

// Pushable is a Queue that may turn out to be a push consumer, whose messages
// the broker sends only to the app's own subscription.
type Pushable interface {
	// RefusePush makes the queue [ErrUnguardable], for this reason, whenever it is found to be one.
	RefusePush(why string)
}

// RefusePush calls the method of that name, if q has it and there is a reason.
func RefusePush(q common, why string) {
	if p, pushable := q.(Pushable); pushable && why != "" {
		p.RefusePush(why)
	}
}

// Switch is a durable bit of a queue, cheap enough for every replica to poll.
type Switch string

// The switches of a queue.
const (
	SwitchDisabled    Switch = "disabled"
	SwitchHandlingOff Switch = "handling-off"
)

// Counts says where a queue's messages are.
type Counts struct {
	Waiting  int // in the user's queue, first in line, a suspect, or back from a delay
	Retrying int // waiting out a delay
	Blocked  int // in a conversation that waits for its first message
	Dead     int
}

// The errors of Send that trying again at once would not cure.
var (
	// ErrUndeliverable: nothing is at the address, or it refuses the notice.
	ErrUndeliverable = errors.New("undeliverable")
	// ErrUnconfirmed: the notice has gone out, and no one has said that it is kept.
	ErrUnconfirmed = errors.New("sent, and not confirmed")
)

// Notice is a message to a sender. It has no reply address.
type Notice struct {
	To string // a queue or a subject
	// ID is the same each time that the notice is sent. It is the message id,
	// unless the broker lets a returned message keep its own.
	ID            string
	Headers       []Field // each is text on one line
	CorrelationID string
	// Either Returned is a message that goes back whole, or JSON is the body.
	Returned *Original
	JSON     []byte
}

// AuditLog names one of the logs that events are kept in. Each log has a cap of its
// own, so that a flood in one pushes nothing out of another. The names are a stored format.
type AuditLog string

// The audit logs.
const (
	AuditActions  AuditLog = "actions"  // what people did
	AuditQueues   AuditLog = "queues"   // what replicas did to queues
	AuditMessages AuditLog = "messages" // what replicas did to messages and conversations
	AuditReads    AuditLog = "reads"    // which messages people saw
)

// AuditLogs lists every audit log.
var AuditLogs = []AuditLog{AuditActions, AuditQueues, AuditMessages, AuditReads}

// AuditLogSize is how many entries a log keeps. The oldest make way for new ones.
const AuditLogSize = 10_000

// Audit is the part of a [Broker] that stores events and subscribes to them.
type Audit interface {
	// Append stores entries durably, and creates the log if need be. After an
	// error, some of the entries may be stored.
	Append(ctx context.Context, log AuditLog, entries [][]byte) error
	// Entries returns what a log holds, in no set order, and removes nothing.
	Entries(ctx context.Context, log AuditLog) ([][]byte, error)
	// Overhear calls listening once it hears what any process announces, and then
	// passes on each payload. It returns the first error of either, or why it can
	// hear no more.
	Overhear(ctx context.Context, listening func() error, receive func(payload []byte) error) error
}
