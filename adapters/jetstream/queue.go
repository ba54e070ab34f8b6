package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// maxLag is how long a consumer gets to count what its stream holds. The rest may be acked, and not yet removed.
const maxLag = time.Second

// queue implements [broker.Queue]. There is one for each name.
type queue struct {
	*account
	user    consumerName
	streams map[role]ownStream
	state   *recordStore
	link    scope
	end     context.CancelCauseFunc // ends the link's scope
	log     *zap.Logger
	warn    sync.Once // of conflicts

	lastStore atomic.Pointer[recordStore] // where its records were last found
	settings  atomic.Pointer[settings]
	crowded   atomic.Bool  // retries that are due must go ahead of new messages
	keepAlive atomic.Bool  // antidote keeps the app from consuming
	recalled  atomic.Int64 // how many of those first in line Resume has called back, less those that have come

	guarded      atomic.Bool // this process is a sidecar that reads it
	lastSwitched sync.Map    // of bool, by switch: how each was last read

	noPush atomic.Pointer[string] // why it may not be a push consumer
	main   atomic.Pointer[source] // the reader of the user's consumer, unless that is a tenure's

	lease   *lease
	ownable wait.Signal // is set while no tenure, and no call of Own, has the lease
	tenure  atomic.Pointer[tenure]

	promoted sync.Map    // the wait leaves that this process has a promoter for
	newDelay wait.Signal // Store has written to another

	stirredAt, announcedAt atomic.Pointer[time.Time] // see [queue.stir] and [queue.announceStored]
}

// newQueue returns a handle. A suffix keeps its inboxes apart from those of the queue's other handles.
func newQueue(a *account, user consumerName, suffix string) *queue {
	q := &queue{
		account: a, link: a.link.scoped("queue." + user.String() + suffix), user: user, streams: map[role]ownStream{},
		log: a.log.With(zap.String("queue", user.String())), newDelay: wait.NewSignal(), ownable: wait.NewSignal(),
	}
	q.link.life, q.end = context.WithCancelCause(q.link.life)
	for _, r := range allRoles {
		q.streams[r] = newOwnStream(a.prefix, r, user)
	}
	q.state, q.lease = newStateStream(q), newLease(q, ownerLease, standbyPoll)
	q.ownable.Wake()
	q.settings.Store(&settings{})
	return q
}

// allStreams lists those that the queue may have, with the state stream last.
func (q *queue) allStreams() (all []ownStream) {
	for _, r := range allRoles {
		all = append(all, q.streams[r])
	}
	return append(all, q.state.ownStream)
}

func (q *queue) Source(l broker.Lane, sink broker.Sink) broker.Source {
	q.guarded.Store(true)
	if l == broker.LaneMain {
		s := startSource(q, sink, roleUser, "")
		q.main.Store(s)
		return s
	}
	s := startSource(q, sink, roleLine, lanes[l])
	if l == broker.LaneReady {
		s.workers.Go(func() { q.promoteAll(s.ctx) })
	}
	return s
}

func (q *queue) FirstInLine(ctx context.Context) (int, error) {
	ready, held, err := q.countLane(ctx, leafFirst)
	if err != nil {
		return 0, err
	}
	return ready + q.stillRecalled(held), nil
}

func (q *queue) Ready(ctx context.Context) (int, error) {
	ready, _, err := q.countLane(ctx, leafReady)
	return ready, err
}

func (q *queue) Suspects(ctx context.Context) (ready, held int, err error) {
	return q.countLane(ctx, leafSuspects)
}

func (q *queue) countLane(ctx context.Context, leaf string) (ready, held int, err error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return 0, 0, err
	}
	line := q.streams[roleLine]
	name := line.consumerOf(leaf)
	// A consumer counts a message some time after the stream has confirmed it, also on a single server. The stream is
	// asked first, or an ack between the two questions would make up for a message that the consumer has yet to count.
	for began := time.Now(); ; wait.Sleep(ctx, lagPause) {
		stream, err := conn.streamInfo(ctx, line.name, line.root+leaf)
		stored := int(stream.State.Subjects[line.root+leaf])
		var info jetstream.ConsumerInfo
		if err == nil && stored > 0 {
			info, err = conn.ownConsumerInfo(ctx, name)
		}
		switch ready, held = int(info.NumPending), info.NumAckPending; {
		case missing(err):
			// A stream keeps its messages when their consumer is deleted.
			return stored, 0, nil
		case err != nil:
			return 0, 0, fmt.Errorf("counting %s: %w", name, err)
		case ready+held >= stored, time.Since(began) > maxLag:
			return ready, held, nil
		}
	}
}

// Counts includes the messages that a replica holds unsettled.
func (q *queue) Counts(ctx context.Context) (broker.Counts, error) {
	var counts broker.Counts
	conn, err := q.link.current(ctx)
	if err != nil {
		return counts, err
	}
	tallies := map[role]*int{roleRetry: &counts.Retrying, roleLine: &counts.Waiting, roleDead: &counts.Dead, roleBlocked: &counts.Blocked}
	for _, r := range allRoles {
		stream := q.streams[r]
		if *tallies[r], err = conn.countCopies(ctx, stream); err != nil && !r.absent(err) {
			return broker.Counts{}, fmt.Errorf("counting %s: %w", stream.name, err)
		}
	}
	info, err := conn.consumerInfo(ctx, q.user)
	if err != nil {
		return counts, q.user.infoError(err)
	}
	abandoned, err := q.countAbandoned(ctx, conn, &info)
	counts.Waiting += int(info.NumPending) + info.NumAckPending + abandoned
	return counts, err
}

func (q *queue) Readers(ctx context.Context) (int, error) {
	conn, err := q.link.current(ctx)
	if err != nil {
		return 0, err
	}
	info, err := conn.consumerInfo(ctx, q.user)
	if err != nil {
		return 0, q.user.infoError(err)
	}
	// A guarded subscription stays when its queue is disabled, unless it is of a queue group.
	if info.PushBound && info.Config.DeliverGroup != "" && info.Config.InactiveThreshold == 0 {
		return 1, nil
	}
	return info.NumWaiting, nil
}

// KeepAlive implements [broker.Expiring], for a consumer with an InactiveThreshold.
func (q *queue) KeepAlive(on bool) { q.keepAlive.Store(on) }

// Lost names no place, as the server has no policy that deletes a stream.
func (q *queue) Lost(context.Context) ([]string, error) { return nil, nil }

func (q *queue) Store(ctx context.Context, copies []broker.Copy) []error {
	conn, err := q.link.current(ctx)
	if err != nil {
		return slices.Repeat([]error{err}, len(copies))
	}
	errs := q.store(ctx, conn, copies)
	noStream := func(err error) bool { return errors.Is(err, jetstream.ErrNoStreamResponse) }
	if slices.ContainsFunc(errs, noStream) && q.prepare(ctx, setUp{}) == nil {
		for i, err := range errs {
			if noStream(err) {
				errs[i] = q.store(ctx, conn, copies[i:i+1])[0]
			}
		}
	}
	if slices.Contains(errs, nil) && slices.ContainsFunc(copies, polledFor) {
		q.announceStored(ctx, conn)
	}
	for _, c := range copies {
		if c.Place != broker.PlaceRetry {
			continue
		}
		if _, known := q.promoted.Load(waitLeaf(c.Delay)); !known {
			q.stir()
			q.newDelay.Wake()
		}
	}
	return errs
}

func (q *queue) store(ctx context.Context, conn *connection, copies []broker.Copy) []error {
	var room int64
	var roomErr error
	if slices.ContainsFunc(copies, func(c broker.Copy) bool { return c.Place == broker.PlaceReady }) {
		room, roomErr = q.lineRoom(ctx, conn)
	}
	sent := make([]confirmation, len(copies))
	for i, c := range copies {
		w, err := q.writeOf(c)
		if err == nil && c.Place == broker.PlaceReady {
			if room <= 0 {
				err = cmp.Or(roomErr, errLineCrowded)
			}
			room -= int64(len(w.payload) + headerRoom)
		}
		switch t := q.tenure.Load(); {
		case err != nil:
			sent[i] = failed(err)
		case c.Place != broker.PlaceBlocked:
			sent[i] = conn.send(ctx, w)
		case t == nil:
			sent[i] = failed(errNotOwner)
		default:
			sent[i] = t.send(ctx, conn, w)
		}
	}
	return confirmAll(sent)
}

// writeOf returns the write that puts a copy in its place.
func (q *queue) writeOf(c broker.Copy) (w write, err error) {
	w = write{stream: q.streams[roleLine], leaf: lineLeaves[c.Place], id: c.ID}
	switch {
	case c.Place == broker.PlaceRetry:
		w.stream, w.leaf = q.streams[roleRetry], waitLeaf(c.Delay)
	case c.Place == broker.PlaceDead:
		w.stream, w.leaf, w.unique = q.streams[roleDead], leafLetter+"."+c.ID, true
	case c.Place == broker.PlaceBlocked:
		w.stream, w.leaf, w.unique, w.awaitStream = q.streams[roleBlocked], leafCopy+"."+c.ID, true, true
	case w.leaf == "":
		return w, fmt.Errorf("there is no place %q", c.Place)
	}
	w.payload, err = envelope.Seal(q.user.String(), c)
	w.payload = append(w.payload, c.Original.Body...)
	return w, err
}

// confirmAll waits for the server's answer to each write, and returns an error for each.
func confirmAll(sent []confirmation) []error {
	errs := make([]error, len(sent))
	for i, confirm := range sent {
		_, errs[i] = confirm()
	}
	return errs
}
