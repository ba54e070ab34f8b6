package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// inspectEvery is how soon a feed learns that its consumer's settings have changed.
const inspectEvery = 10 * time.Second

// origin is a consumer to read, and how.
type origin struct {
	name consumerName
	// Of antidote's own consumers; nil for the user's.
	copies   *ownStream
	recreate func(context.Context, *connection) error
	ready    bool // it is the consumer of retries that are due
	// rescuer is set for the user's consumer.
	rescuer *rescuer
	// open, if set, readies a delivery for the sink.
	open func(context.Context, *connection, *delivery) error
}

// feed reads one consumer for a source.
type feed struct {
	origin
	source *source
	wake   wait.Signal // wakes read
	retime wait.Signal // wakes keepAlive

	// Under the source's mutex.
	largest int // about the size of the largest message of late
	config  jetstream.ConsumerConfig
	created time.Time // tells the consumer from an earlier one of its name
	// conn is set once it is known to reach the consumer that held came from.
	// On a stream that was made anew, an old ack would settle another message.
	conn    *connection
	inbox   *inbox
	held    map[uint64]*delivery // by stream sequence
	unsent  []settlement
	sending int // how many more are being sent
	trouble error
}

func newFeed(s *source, o origin) *feed {
	return &feed{
		origin: o, source: s, wake: wait.NewSignal(), retime: wait.NewSignal(),
		largest: maxStored, held: map[uint64]*delivery{},
	}
}

// read returns when it fails, or ctx ends.
func (f *feed) read(ctx context.Context) error {
	conn, err := f.source.queue.link.await(ctx)
	for err == nil && ctx.Err() == nil {
		if err = f.inspect(ctx, conn); err == nil {
			// Before any pull, or what was settled while away would come again. Only
			// briefly: a server that has forgotten a delivery answers its ack once it has made it again.
			f.sendUnsent(ctx, repeatAfter)
			err = f.serveInbox(ctx, conn)
		}
	}
	return err
}

// inspect reads the consumer's settings, and checks that it is the same consumer.
func (f *feed) inspect(ctx context.Context, conn *connection) error {
	lookAt := f.inspectOwn
	if f.copies == nil {
		lookAt = f.inspectUsers
	}
	info, err := lookAt(ctx, conn)
	if err != nil {
		return err
	}
	f.source.update(func() {
		if !info.Created.Equal(f.created) {
			f.dropHeld()
			if f.inbox != nil {
				f.endInbox(f.inbox, nil)
			}
		}
		f.config, f.created, f.conn = info.Config, info.Created, conn
	})
	f.retime.Wake()
	return nil
}

func (f *feed) inspectUsers(ctx context.Context, conn *connection) (*jetstream.ConsumerInfo, error) {
	q, began := f.source.queue, time.Now()
	theirs, err := q.readSettings(ctx, conn)
	if errors.Is(err, broker.ErrNoQueue) {
		f.source.update(f.dropHeld)
		if l := q.listener.Load(); l != nil {
			l.Deleted(f.name.String(), began)
		}
	}
	if err != nil {
		return nil, err
	}
	return &theirs.consumer, f.rescuer.begin(ctx, conn, &theirs.consumer)
}

func (f *feed) inspectOwn(ctx context.Context, conn *connection) (*jetstream.ConsumerInfo, error) {
	// The user's settings apply to copies too, and there may be no feed of the user's consumer to read them.
	f.source.queue.refresh(ctx, conn, 2*inspectEvery)
	info, err := conn.ownConsumerInfo(ctx, f.name)
	if missing(err) {
		f.source.update(f.dropHeld)
		if err := f.recreate(ctx, conn); err != nil {
			return nil, err
		}
		info, err = conn.ownConsumerInfo(ctx, f.name)
	}
	if err != nil {
		return nil, fmt.Errorf("looking at %s: %w", f.name, err)
	}
	return &info, nil
}

// serveInbox keeps one inbox open for pulls. It returns nil if the next should follow at once.
func (f *feed) serveInbox(ctx context.Context, conn *connection) error {
	in, err := f.openInbox(ctx, conn)
	if err != nil {
		return err
	}
	defer f.closeInbox(in)
	tick, inspection := time.NewTicker(time.Second), time.NewTicker(inspectEvery)
	defer tick.Stop()
	defer inspection.Stop()
	for {
		select {
		case <-f.wake:
		case <-tick.C:
			f.source.wake.Wake() // A pause or a crowded line stream may have begun or ended.
		case <-inspection.C:
			if err := f.inspect(ctx, conn); err != nil {
				return err
			}
		case <-conn.closed:
			return conn.lost()
		case <-ctx.Done():
			return nil
		}
		f.sendUnsent(ctx, requestTimeout)
		if ended, err := f.checkInbox(in); ended {
			return err
		}
	}
}

func (f *feed) reportTrouble(err error) {
	f.source.update(func() { f.setTrouble(err) })
}

func (f *feed) setTrouble(err error) {
	if err != nil || f.trouble != nil {
		f.trouble, f.source.troubled = err, true
	}
}

// pullRefused reports whether only a pull that works can show that err is over.
func pullRefused(err error) bool {
	s, isStatus := errors.AsType[status](err)
	return errors.Is(err, errSilence) || isStatus && s.refusal()
}
