package listener

import (
	"container/list"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// idleTime is how long after its last pull a tap still has messages read ahead.
	idleTime = 2 * time.Second
	// An app that pulls this briskly after a pull that was filled would wait for the
	// server, so readAhead times what it asks for is fetched.
	brisk     = 50 * time.Millisecond
	readAhead = 3
	// The most that the sidecar holds for one tap, whatever the consumer allows.
	maxHeld      = 10_000
	maxHeldBytes = 256 << 20
)

// tap answers one session's pulls of one queue. It implements [door.Consumer].
// Offers are written as they come; all calls of the guard but the app's own
// verdicts are made by run.
type tap struct {
	session    *session
	desk       *desk
	attachment door.Attachment
	wake       wait.Signal // wakes run

	// Under the desk's mutex.
	config   jetstream.ConsumerConfig
	flow     door.Flow
	pulls    []*pull
	pulledAt time.Time // when a pull last ended
	filled   time.Time // when the last pull to be filled had arrived
	hurried  bool      // the latest pull was brisk
	granted  int       // credit that the guard has not used
	capped   bool      // an ack would let it grant more
	prefetch int
	askedAt  time.Time // when the guard last began to read more
	size     int       // about that of recent messages
	unsent   []uint64  // offers that no pull could take

	open      list.List // of *lease, in the order offered
	openBytes int
	lapseAt   time.Time // no open lease lapses sooner
	lapsed    list.List // of *lease, for late acks
}

func (s *session) openTap(queue string, guard door.Guard) *tap {
	t := &tap{session: s, desk: s.openDesk(queue), wake: wait.NewSignal(), size: 1 << 10}
	t.attachment = guard.Attach(t, door.Shared)
	t.desk.mu.Lock()
	t.desk.taps[t] = true
	t.desk.mu.Unlock()
	s.mu.Lock()
	s.taps[queue] = t
	s.mu.Unlock()
	s.workers.Go(t.run)
	return t
}

func (t *tap) configure(info jetstream.ConsumerInfo) {
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	t.config, t.desk.behind = info.Config, info.NumPending
}

func (t *tap) Flow(f door.Flow) {
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	t.flow, t.askedAt = f, time.Now()
	t.wake.Wake()
}

// step is what run has to tell the guard.
type step struct {
	prefetch, credit int
	unsent, lapsed   []uint64
	next             deadline
}

func (t *tap) run() {
	defer t.close()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for prefetch := 0; ; {
		select {
		case <-t.wake:
		case <-timer.C:
		case <-t.session.ctx.Done():
			return
		}
		s := t.plan(time.Now())
		if s.prefetch != prefetch {
			prefetch = s.prefetch
			t.attachment.SetPrefetch(prefetch)
		}
		// Credit is taken back first, or what was not sent would be offered again.
		if s.credit != 0 {
			t.attachment.Grant(door.Messages(s.credit))
		}
		t.settleAll(s.unsent, door.Verdict{Outcome: policy.Unsent})
		t.settleAll(s.lapsed, door.Verdict{Outcome: policy.Loss, Lapsed: true, Cause: "the ack wait passed"})
		if timer.Stop(); !s.next.at.IsZero() {
			timer.Reset(time.Until(s.next.at))
		}
	}
}

func (t *tap) settleAll(offers []uint64, v door.Verdict) {
	for _, id := range offers {
		t.attachment.Settle(id, v)
	}
}

func (t *tap) plan(now time.Time) (s step) {
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	s.lapsed = t.lapse(now, &s.next)
	s.unsent, t.unsent = t.unsent, nil

	// Prefetch only rises while pulls keep coming: to lower it has the guard give messages back.
	_, expected := t.demand()
	if t.hurried {
		expected *= readAhead
	}
	if want := min(t.open.Len()+expected, t.limit()); expected > 0 && want > t.prefetch {
		t.prefetch, t.askedAt = want, now
	}
	t.prefetch = min(t.prefetch, t.limit())
	t.tendPulls(now, &s.next)
	if len(t.pulls) == 0 && s.next.passed(t.pulledAt.Add(idleTime), now) {
		t.prefetch = 0
	}

	credit, _ := t.demand()
	room := max(t.limit()-t.open.Len(), 0)
	if t.full() {
		room = 0
	}
	t.capped, credit = credit > room, min(credit, room)
	s.prefetch, s.credit, t.granted = t.prefetch, credit-t.granted, credit
	return s
}

// demand returns how many messages the open pulls are sure to take, and about how
// many they will. Only a message itself shows whether it fits a pull by bytes,
// so those are served one at a time.
func (t *tap) demand() (sure, expected int) {
	byBytes := false
	for _, p := range t.pulls {
		n := min(p.Batch, maxHeld)
		switch {
		case p.MaxBytes > 0:
			if !byBytes {
				sure, byBytes = sure+1, true
			}
			n = min(n, p.MaxBytes/t.size+1)
		case !byBytes:
			sure += n
		}
		expected += n
	}
	return sure, expected
}

// limit is the most messages to hold. MaxAckPending is applied here too, as the server does not count retries.
func (t *tap) limit() int {
	n := min(maxHeld, max(maxHeldBytes/t.size, 1))
	if t.config.MaxAckPending > 0 {
		return min(n, t.config.MaxAckPending)
	}
	return n
}

// full reports whether the tap's own limit, and not the consumer's, stops further offers.
func (t *tap) full() bool {
	return t.openBytes >= maxHeldBytes || t.open.Len() >= t.limit() && t.limit() != t.config.MaxAckPending
}

func (t *tap) close() {
	t.attachment.Revoke()
	t.desk.mu.Lock()
	unsent := t.unsent
	t.pulls = nil
	for _, leases := range []*list.List{&t.open, &t.lapsed} {
		for leases.Len() > 0 {
			t.forget(leases.Front().Value.(*lease))
		}
	}
	delete(t.desk.taps, t)
	t.desk.mu.Unlock()
	t.settleAll(unsent, door.Verdict{Outcome: policy.Unsent})
	t.attachment.Detach()
}
