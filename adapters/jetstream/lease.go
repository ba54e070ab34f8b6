package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// kindLease is the kind of the record that says who holds a lease. Its value is the id of the holder's handle, or nothing once that has let go.
const kindLease broker.Kind = "lease"

// A queue's leases, by the item of their records: that of its owner, and that of whoever removes dead letters.
const ownerLease, sweepLease = "", "dead-letters"

const (
	renewEvery = 3 * time.Second
	// A holder counts on a write of the lease for leaseValid from when it sent it. Another takes the lease when it has seen
	// that write for leaseAbandoned. Each goes by its own clock, so the clocks need not agree.
	leaseValid, leaseAbandoned = 9 * time.Second, 10 * time.Second
	standbyPoll                = 400 * time.Millisecond
)

var (
	errLeaseTaken = errors.New("the queue's lease was taken or deleted")
	errLeaseMoved = errors.New("the queue's records have moved")
)

// lease is one handle's view of a queue's lease. Every write names the one before it, so
// of two that race, the server stores one. One goroutine at a time uses it.
type lease struct {
	queue  *queue
	key    broker.Key
	holder string        // the value that says it is this handle's
	poll   time.Duration // how often take looks at it

	store    *recordStore
	sequence uint64    // of the last write that is known, or zero if the key is not there
	seenAt   time.Time // when that was first read
	heldAt   time.Time // when another handle was last seen to hold it, unless that has let go
	missing  bool      // it has never been written, or has been deleted
	wroteAt  time.Time // when this handle last sent a write that was stored
}

func newLease(q *queue, item string, poll time.Duration) *lease {
	return &lease{queue: q, key: q.leaseKey(item), holder: strconv.Quote(rand.Text()), poll: poll}
}

func (q *queue) leaseKey(item string) broker.Key {
	return broker.Key{Kind: kindLease, Queue: q.user.String(), Item: item}
}

// take waits for the lease, and returns the time until which it is valid.
func (l *lease) take(ctx context.Context) (until time.Time, err error) {
	for created, looked := (time.Time{}), false; ctx.Err() == nil; wait.Sleep(ctx, l.poll) {
		holder, err := l.read(ctx)
		if streamGone(err) {
			l.store, err = l.queue.records.create(ctx, l.key.Queue)
			l.sequence, l.missing, created = 0, true, time.Now()
		}
		if err == nil && l.missing && !looked {
			looked, err = true, l.lookForHolder(ctx)
		}
		if err != nil {
			return until, err
		}
		if holder != "" && holder != l.holder && time.Since(l.seenAt) < leaseAbandoned {
			continue
		}
		// A lease that has been deleted is its holder's until that notices.
		if holder == "" && time.Since(l.heldAt) < leaseAbandoned {
			continue
		}
		switch until, err = l.write(ctx, l.holder); {
		case errors.Is(err, errLeaseMoved):
			l.store = nil
		case errors.Is(err, errNoJetStream) && time.Since(created) < repeatAfter:
			// A stream that is new to a cluster does not listen yet.
		case !errors.Is(err, errLeaseTaken):
			return until, err
		}
	}
	return until, ctx.Err()
}

// lookForHolder is for a handle that finds the owner's lease missing, and has not seen who had it. It
// takes any work on the queue for that of an owner whose lease has been deleted.
func (l *lease) lookForHolder(ctx context.Context) error {
	if l.key.Item != ownerLease || time.Since(l.heldAt) < leaseAbandoned || time.Since(l.wroteAt) < leaseValid {
		return nil
	}
	conn, err := l.queue.link.current(ctx)
	if err != nil {
		return err
	}
	info, err := conn.consumerInfo(ctx, l.queue.user)
	if err != nil && !missing(err) {
		return err
	}
	blocked, err := l.queue.Blocked(ctx)
	if info.NumWaiting+info.NumAckPending+blocked > 0 {
		l.heldAt = time.Now()
	}
	return err
}

// holding is a lease that has been taken.
type holding struct {
	lease *lease
	ctx   context.Context // ends at the break
	fail  context.CancelCauseFunc
	until atomic.Pointer[time.Time] // when the lease passes
}

func (l *lease) hold(until time.Time) *holding {
	h := &holding{lease: l}
	h.ctx, h.fail = context.WithCancelCause(l.queue.link.life)
	h.until.Store(&until)
	return h
}

// keep renews the lease until the holding breaks, and breaks it when it cannot.
func (h *holding) keep() {
	for pause := renewEvery; h.Err() == nil; {
		ctx, cancel := context.WithDeadline(h.ctx, *h.until.Load())
		wait.Sleep(ctx, pause)
		var until time.Time
		err := ctx.Err()
		if err == nil {
			until, err = h.lease.renew(ctx)
		}
		cancel()
		switch {
		case h.Err() != nil:
		case err == nil:
			h.until.Store(&until)
			pause = renewEvery
		case errors.Is(err, errLeaseTaken), errors.Is(err, errLeaseMoved):
			h.fail(err)
		default:
			h.lease.queue.log.Debug("cannot renew the lease yet", zap.Error(err))
			pause = standbyPoll
		}
	}
}

// Err looks at the clock itself: in a process that was frozen, any goroutine may be the first to run.
func (h *holding) Err() error {
	if time.Until(*h.until.Load()) <= 0 {
		h.fail(errLeasePassed)
	}
	if h.ctx.Err() == nil {
		return nil
	}
	return context.Cause(h.ctx)
}

// letGo lets the next holder in. It is called once keep has returned.
func (h *holding) letGo() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := h.lease.release(ctx); err != nil {
		h.lease.queue.log.Debug("cannot release the lease; it will pass", zap.Error(err))
	}
}

// renew is write, for a holder. An earlier renewal may have been stored and not answered.
func (l *lease) renew(ctx context.Context) (until time.Time, err error) {
	if until, err = l.write(ctx, l.holder); !errors.Is(err, errLeaseTaken) {
		return until, err
	}
	switch holder, err := l.read(ctx); {
	case err != nil:
		return until, err
	case holder == l.holder:
		return until, errors.New("an earlier renewal came late")
	}
	return until, errLeaseTaken
}

// release empties the lease, if it is still this handle's. A missing one would not show that its holder has let go.
func (l *lease) release(ctx context.Context) error {
	if holder, err := l.read(ctx); err != nil || holder != l.holder {
		return err
	}
	_, err := l.write(ctx, "")
	return err
}

// read returns the holder, or "" if there is none.
func (l *lease) read(ctx context.Context) (holder string, err error) {
	if l.store == nil {
		if l.store, err = l.queue.locate(ctx); err != nil {
			return "", err
		}
		l.sequence = 0
	}
	m, err := l.store.last(ctx, l.key)
	if err != nil {
		return "", err
	}
	if m.Sequence != l.sequence {
		l.sequence, l.seenAt = m.Sequence, time.Now()
	}
	e, _ := envelope.OpenEntry(m.Data)
	if l.missing = m.Sequence == 0 || e.Deleted; len(e.Value) > 0 && string(e.Value) != l.holder {
		l.heldAt = time.Now()
	} else if !l.missing {
		l.heldAt = time.Time{}
	}
	return string(e.Value), refuseNewer(leafOf(l.key), m.Data)
}

// write puts a holder's id in place of the last write that is known.
func (l *lease) write(ctx context.Context, holder string) (until time.Time, err error) {
	if store, err := l.queue.locate(ctx); err != nil {
		return until, err
	} else if store != l.store {
		return until, errLeaseMoved
	}
	conn, err := l.store.link.current(ctx)
	if err != nil {
		return until, err
	}
	record := broker.Record{Key: l.key}
	if holder != "" {
		record.Value = json.RawMessage(holder)
	}
	data, _ := envelope.SealEntry(envelope.Entry{Record: record}) // it holds only text
	m := write{stream: l.store.ownStream, leaf: leafOf(l.key), payload: data}.message(conn.target)
	m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(l.sequence, 10))
	// Some clusters look the sequence up before they have transformed the subject.
	m.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, l.store.root+leafOf(l.key))
	sentAt := time.Now()
	r, err := conn.post(m)
	if err != nil {
		return until, err
	}
	defer r.close()
	switch sequence, err := r.pubAck(ctx, sentAt.Add(repeatAfter)); {
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence), hasCode(err, codeWriteInProcess):
		return until, errLeaseTaken
	case err != nil:
		return until, fmt.Errorf("writing to the stream %s: %w", l.store.name, conn.explain(err))
	default:
		l.sequence, l.wroteAt = sequence, sentAt
		return sentAt.Add(leaseValid), nil
	}
}
