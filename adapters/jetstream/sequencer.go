package jetstream

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// A roll call looks at the consumer this often at first, and at the slowest.
	quickLook, slowLook = 2 * time.Millisecond, 100 * time.Millisecond
	// callExpiry is that of a roll call's pulls.
	callExpiry = 100 * time.Millisecond
	// maxSigns of another reader are taken for proof, unless calmAfter passes with none.
	maxSigns, calmAfter = 3, 15 * time.Second
)

var (
	errOtherReader = errors.New("another client reads the consumer")
	errNeverBack   = errors.New("messages that wait for an ack do not come again, so another client may hold them")
	errRescued     = errors.New("messages have reached the consumer's MaxDeliver, and come back after later ones")
)

// sequencer keeps a source's deliveries in the stream's order, with none left out.
//
// The server numbers a consumer's deliveries. While the numbers follow each other, nothing has gone
// elsewhere, and each delivery is handed over as it comes. At the start, after a failure and at a
// gap, the sequencer is in doubt: nothing is handed over until a roll call has found that the source
// holds all that the server wants an ack for. Those are then sorted.
type sequencer struct {
	source *source
	tell   func(error)
	wake   wait.Signal

	// Under the source's mutex.
	inDoubt   bool
	wanted    int    // how many messages the roll call would have pulled now
	position  uint64 // of the last delivery
	newest    uint64 // the highest sequence that the server is known to have delivered
	changes   uint64 // counts arrivals, releases and doubts
	signs     int
	signAt    time.Time
	disorder  error // why the source goes on despite gaps
	rescuedAt time.Time
}

func newSequencer(s *source, tell func(error)) *sequencer {
	return &sequencer{source: s, tell: tell, wake: wait.NewSignal(), inDoubt: true}
}

// The methods from here to run are called with the source's mutex held. A source that keeps no order has nil.

func (o *sequencer) withholds() bool { return o != nil && o.inDoubt }

func (o *sequencer) noteChange() {
	if o != nil {
		o.changes++
	}
}

// resume has a roll call go on that could not.
func (o *sequencer) resume() {
	if o.withholds() {
		o.wake.Wake()
	}
}

// doubt says that a delivery may have gone missing.
func (o *sequencer) doubt() {
	if o != nil {
		o.inDoubt = true
		o.changes++
		o.wake.Wake()
	}
}

func (o *sequencer) noteArrival(d *delivery) {
	if o == nil {
		return
	}
	if d.receipt.Position != o.position+1 {
		if o.noteSign(); o.disorder == nil {
			o.doubt()
		}
	}
	o.position, o.newest = d.receipt.Position, max(o.newest, d.receipt.Sequence)
	o.changes++
}

// noteSign counts a sign of another reader, unless it could be a pull of an earlier inbox or owner that has yet to expire.
func (o *sequencer) noteSign() {
	if in := o.source.inbox; in == nil || time.Since(in.opened) < pullExpiry+time.Second {
		return
	}
	if time.Since(o.signAt) > calmAfter {
		o.signs = 0
	}
	if o.signs, o.signAt = o.signs+1, time.Now(); o.signs >= maxSigns {
		o.conclude(errOtherReader)
	}
}

// conclude ends a doubt. The source goes on, in order if disorder is nil.
func (o *sequencer) conclude(disorder error) {
	if o.inDoubt {
		slices.SortFunc(o.source.waiting, func(a, b *delivery) int { return cmp.Compare(a.receipt.Sequence, b.receipt.Sequence) })
	}
	o.inDoubt, o.wanted = false, 0
	if o.disorder = disorder; disorder != nil {
		o.signAt = time.Now()
	}
	o.wake.Wake()
}

// run holds a roll call for each doubt, and tells of disorder, until the source closes.
func (o *sequencer) run() {
	s := o.source
	var told error
	for tick := time.Tick(time.Second); wait.Either(s.ctx, o.wake, tick); {
		s.mu.Lock()
		if o.disorder != nil && time.Since(o.signAt) > calmAfter && s.window > 0 {
			o.doubt()
		}
		disorder, due := o.disorder, o.inDoubt && o.mayCall()
		if disorder == nil && time.Since(o.rescuedAt) < calmAfter {
			disorder = errRescued
		}
		s.mu.Unlock()
		if !errors.Is(disorder, told) {
			told = disorder
			o.tell(disorder)
		}
		if due {
			o.callRoll()
		}
	}
}

// mayCall reports whether the source could be sent what it lacks. The caller has the source's mutex.
func (o *sequencer) mayCall() bool {
	s := o.source
	return s.window > 0 && s.maxAsked() > 0 && s.conn != nil && s.inbox != nil && !s.inbox.ended && !s.queue.userSettings().paused()
}

// rollCall is the state of one search for the messages that the source lacks.
type rollCall struct {
	began      time.Time
	nextRecall time.Time
	// The server sends a new message if none is due again. So the pulls start small, grow while they
	// bring only old ones, and rest when they do not.
	batch     int
	newest    uint64 // the sequencer's, at the last pull
	restUntil time.Time
}

// callRoll returns when the doubt has ended, or cannot be looked into for now.
func (o *sequencer) callRoll() {
	s, call := o.source, rollCall{began: time.Now()}
	for pause := quickLook; s.ctx.Err() == nil; pause = min(2*pause, slowLook) {
		s.mu.Lock()
		conn, changes, open := s.conn, o.changes, o.inDoubt && o.mayCall()
		s.mu.Unlock()
		if !open {
			return
		}
		info, err := conn.consumerInfo(s.ctx, s.name)
		if err != nil {
			s.queue.log.Debug("cannot tell which messages are missing", zap.Error(err))
			return
		}
		var lacking int
		s.update(func() {
			// The counts can be compared only if they are of one moment.
			if o.changes == changes && o.inDoubt && o.mayCall() {
				lacking = o.judge(&info, &call)
			}
		})
		if lacking > 0 && o.callBack(conn, &info, &call, lacking) {
			pause = quickLook
		}
		wait.Sleep(s.ctx, pause)
	}
}

// judge ends the doubt if it can, or returns how many messages are worth pulling for. The caller has the source's mutex.
func (o *sequencer) judge(info *jetstream.ConsumerInfo, call *rollCall) (lacking int) {
	s := o.source
	switch {
	case !info.Created.Equal(s.created):
		s.endInbox(s.inbox, nil)
		return 0
	case len(s.held) != s.handed+len(s.waiting):
		return 0 // One is being opened.
	}
	lacking = info.NumAckPending
	for sequence, d := range s.held {
		switch {
		case sequence > info.Delivered.Stream && !d.handed:
			// The server has forgotten this delivery in a crash, and so perhaps one before it that never came.
			lacking++
		case sequence > info.AckFloor.Stream && sequence <= info.Delivered.Stream:
			lacking--
		}
	}
	o.newest = max(o.newest, info.Delivered.Stream)
	patience := ackWaitOf(&info.Config) + requestTimeout
	if o.disorder != nil {
		patience = time.Second
	}
	switch {
	case lacking <= 0:
		o.position = max(o.position, info.Delivered.Consumer)
		o.conclude(nil)
	case time.Since(call.began) > patience:
		o.conclude(cmp.Or(o.disorder, errNeverBack))
	case s.asked() > 0, o.wanted > 0, o.disorder != nil:
	case info.NumWaiting > 0:
		o.noteSign()
	default:
		return lacking
	}
	return 0
}

// callBack asks for the messages that the source lacks, and reports false if it is resting instead.
func (o *sequencer) callBack(conn *connection, info *jetstream.ConsumerInfo, call *rollCall, lacking int) bool {
	s, rest := o.source, max(ackWaitOf(&info.Config)/16, time.Second)
	s.mu.Lock()
	if call.batch > 0 && o.newest > call.newest {
		call.batch, call.restUntil = 0, time.Now().Add(rest)
	}
	call.newest = o.newest
	s.mu.Unlock()
	if time.Now().Before(call.restUntil) {
		return false
	}
	if began := time.Now(); began.After(call.nextRecall) {
		if err := conn.recall(s.ctx, info, s.holds); err != nil {
			s.queue.log.Debug("cannot call messages back; they come after the ack wait", zap.Error(err))
		}
		// A long recall counts against neither the server's time for other work nor the call's patience.
		took := time.Since(began)
		call.nextRecall, call.began = time.Now().Add(max(rest, 4*took)), call.began.Add(took)
	}
	call.batch = min(max(2*call.batch, 1), lacking)
	s.update(func() {
		if o.inDoubt {
			o.wanted = call.batch
		}
	})
	return true
}

// ackWaitOf returns the longest that the server waits before it delivers a message again.
func ackWaitOf(c *jetstream.ConsumerConfig) time.Duration {
	return slices.Max(append([]time.Duration{c.AckWait}, c.BackOff...))
}
