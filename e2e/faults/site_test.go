package faults

import (
	"context"
	"testing"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// nodes is a broker's processes.
type nodes interface {
	URLs() []string
	Kill(node int)
	Shutdown(t testing.TB, node int)
	Boot(t testing.TB, node int)
}

// place is one of the queues that antidote creates.
type place string

const (
	placeRetry    place = "retry"
	placeFirst    place = "first"
	placeDead     place = "dead"
	placeSuspects place = "suspects"
	placeBlocked  place = "blocked"
	placeLease    place = "lease"
	placeRecords  place = "records"
)

// site is a queue on its broker, with all that a fault can do there which differs between brokers.
type site interface {
	nodes
	queue() *testbroker.Queue
	// connect returns a producer's own connection.
	connect() (publisher, error)
	// copyMarker is in every copy that a sidecar sends to a place, which is that of retries or of blocked messages.
	copyMarker(p place) string
	// serving returns nil if the user's queue and antidote's all have a leader.
	serving() error
	// whole returns nil if they are all on every node, too.
	whole() error
	// leader returns the node that leads a place, or the user's queue if none is named.
	leader(p place) int
	// fill makes a place refuse copies.
	fill(p place) (lift func())
	remove(p place)
	removeQueue()
	createQueue()
}

// publisher sends messages, and reports which of them the broker has confirmed.
type publisher interface {
	publish(ctx context.Context, messages []testbroker.Message) (confirmed []bool)
	close()
}
