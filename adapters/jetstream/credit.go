package jetstream

import (
	"cmp"
	"math"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
)

// This file shares a source's window among its feeds. All of it runs under the
// source's mutex.
//
// An open pull may be filled at any moment, so it takes up room in the window.
// For an idle feed not to cost a busy one any room, two feeds may together ask
// for one message more than the window, which then waits inside the source.
// A feed asks for more than one only as it proves busy, and with pulls that
// soon expire, so room moves to where the messages are.

const (
	idleExpiry = 5 * time.Second
	busyExpiry = time.Second
	// lingerTime is how long a small pull is put off, in the hope of a larger one.
	lingerTime = 5 * time.Millisecond
	// maxAskedBytes keeps well clear of the 64 MiB of unread messages at which a server hangs up.
	maxAskedBytes = 16 << 20
	// fewWaiting is the MaxWaiting below which a feed has only one pull open.
	fewWaiting = 64
)

type plannedPull struct {
	from    consumerName
	inbox   *inbox
	request wire.Pull
}

func (f *feed) asked() int {
	if f.inbox == nil {
		return 0
	}
	return f.inbox.asked
}

func (s *source) asked() (n int) {
	for _, f := range s.feeds {
		n += f.asked()
	}
	return n
}

// room is how many more f may ask for. It is negative if f has asked for too many.
func (s *source) room(f *feed) int {
	spare := len(s.feeds) - 1
	return s.window - s.held - max(f.asked(), s.asked()-spare)
}

// retractExcess ends the pulls that a lowered window has no room for.
func (s *source) retractExcess() {
	if !s.lowered {
		return
	}
	s.lowered = false
	for _, f := range s.feeds {
		if f.asked() > 0 && s.room(f) < 0 {
			f.endInbox(f.inbox, nil)
		}
	}
}

// planPulls books the pulls to send now, and reports whether it put one off.
func (s *source) planPulls(lingered bool) (pulls []plannedPull, putOff bool) {
	first := s.turn
	for i := range s.feeds {
		at := (first + i) % len(s.feeds)
		f := s.feeds[at]
		if f.inbox == nil || f.inbox.ended || f.asked() > 0 && f.config.MaxWaiting < fewWaiting {
			continue
		}
		appetite := s.appetite(f)
		n := min(s.room(f), appetite-f.asked())
		if n <= 0 {
			continue
		}
		if n < min(s.window/4, appetite/2) && (f.asked() > 0 || !lingered) {
			putOff = putOff || f.asked() == 0
			continue
		}
		expires := idleExpiry
		if len(s.feeds) > 1 && appetite > 1 {
			expires = busyExpiry
		}
		pulls = append(pulls, f.book(n, expires))
		s.turn = at + 1
	}
	return pulls, putOff
}

// appetite is the most that f should have asked for at one time.
func (s *source) appetite(f *feed) int {
	n := min(max(maxAskedBytes/max(f.largest, 1), 1), cmp.Or(f.config.MaxRequestBatch, math.MaxInt))
	if len(s.feeds) == 1 {
		return n
	}
	if f.copies == nil && s.crowded() {
		return 0
	}
	return min(n, 1+max(f.backlog, f.streak))
}

// crowded reports whether retries that are due take up so much of
// storage.max_bytes that they must go ahead of new messages. Otherwise a
// failing app could fill both the retry and the line stream, and neither would
// have anywhere to empty into.
func (s *source) crowded() bool {
	limit, ready := s.queue.storage.MaxBytes, s.feeds[0]
	return limit > 0 && int64(ready.backlog)*int64(ready.latest) > limit/8
}

func (f *feed) book(n int, expires time.Duration) plannedPull {
	request := wire.Pull{Batch: n, Expires: min(expires, cmp.Or(f.config.MaxRequestExpires, expires))}
	if len(f.config.PriorityGroups) > 0 {
		request.Group = f.config.PriorityGroups[0]
	}
	f.inbox.asked += n
	if expiry := time.Now().Add(request.Expires); expiry.After(f.inbox.expiry) {
		f.inbox.expiry = expiry
	}
	return plannedPull{from: f.name, inbox: f.inbox, request: request}
}

// demand is what a feed has learnt from its latest messages.
type demand struct {
	backlog int // messages that the server had behind the latest
	streak  int // messages since a pull last expired
	latest  int // the size of the latest
	largest int // about the size of the largest of late
}

func (d *demand) noteMessage(r wire.Receipt, size int) {
	d.backlog, d.streak = int(min(r.Pending, math.MaxInt32-1)), min(d.streak+1, math.MaxInt32-1)
	d.latest, d.largest = size, max(size, d.largest-d.largest/8)
}

func (d *demand) noteIdle() { d.backlog, d.streak = 0, 0 }
