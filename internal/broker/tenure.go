package broker

import "context"

// Ownable is the part of a [Queue] that lets one process at a time work on it.
type Ownable interface {
	// Own waits until this process is the queue's only owner, and the broker has taken back
	// what the last one held. It succeeds within a second of that owner's End, and within
	// 12 s of its death, also if a node of the broker died with it. Waiting costs the broker little,
	// and its log nothing. It needs no Prepare, and one goroutine at a time calls it.
	Own(ctx context.Context) (Tenure, error)
	// Blocked counts the copies of PlaceBlocked, whoever owns the queue.
	Blocked(ctx context.Context) (int, error)
	// SingleActive reports, after Prepare, whether the user's queue asks for one consumer at a time.
	SingleActive() bool
}

// Tenure is one spell of owning a queue. It is safe for concurrent use.
//
// It breaks as soon as the process may not be the only owner, or one of its deliveries can no
// longer be settled. Nothing is mended: the next tenure reads all that it needs from the broker.
// From the break on it fetches nothing, none of its deliveries is Alive, and their acks are not sent.
//
// [Queue.Store] takes a copy of PlaceBlocked only during a tenure. A repeat of one, by its ID,
// is kept once. A tenure that finds a copy which it has neither listed nor stored breaks.
type Tenure interface {
	// Source starts the reader of the user's queue, with a window of zero. It is called at most once, after
	// Prepare. It delivers in the queue's order and leaves none out, starting with all that earlier owners left
	// unsettled. End closes it.
	Source(sink Sink, o InOrder) Source
	// List visits every copy of PlaceBlocked, in no set order and in bounded memory, with no Original.
	// It is called once, before any Fetch or Store.
	List(ctx context.Context, visit func(Waiting)) error
	// Fetch returns a delivery for each id, in their order, in a time that does not depend on how many other copies
	// there are. None is Redelivered. Ack removes the copy. One that is not acked simply stays,
	// and can be fetched again. An error, as for a copy that is gone, breaks the tenure.
	// One goroutine at a time calls it.
	Fetch(ctx context.Context, ids []string) ([]Delivery, error)
	// Broken is closed when the tenure breaks or ends, and Err then says why.
	Broken() <-chan struct{}
	Err() error
	// End sends the acks made so far, leaves all else to the broker, and then lets the next owner in.
	// It is called once, also after a break, and waits only briefly for a broker that is away.
	End()
}

// InOrder is what a source needs to keep a queue's order.
type InOrder struct {
	// Window stands for every window above zero, where the broker keeps the order of what
	// it takes back only if every owner has the same.
	Window int
	// Disorder is told why the order cannot be kept, as with another reader, and nil once it can
	// again. The source goes on meanwhile. It returns quickly.
	Disorder func(error)
}
