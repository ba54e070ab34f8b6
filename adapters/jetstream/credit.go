package jetstream

import (
	"cmp"
	"math"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
)

// This file turns a source's window into pulls. All of it runs under the source's
// mutex. An open pull may be filled at any moment, so it takes up room in the window.

const (
	pullExpiry = 5 * time.Second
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

// room is how many more may be asked for. It is negative if too many have been.
func (s *source) room() int { return s.window - len(s.feed.held) - s.feed.asked() }

// retractExcess ends the pulls that a lowered window has no room for, or a pause rules out.
func (s *source) retractExcess() {
	if f := s.feed; f.asked() > 0 && (s.lowered && s.room() < 0 || f.paused()) {
		f.endInbox(f.inbox, nil)
	}
	s.lowered = false
}

// planPull records the pull to send now, if there is one, and reports whether it put one off.
func (s *source) planPull(lingered bool) (pull *plannedPull, putOff bool) {
	f := s.feed
	if f.inbox == nil || f.inbox.ended || f.asked() > 0 && f.config.MaxWaiting < fewWaiting {
		return nil, false
	}
	maxAsked := f.maxAsked()
	n := min(s.room(), maxAsked-f.asked())
	if n <= 0 {
		return nil, false
	}
	if n < min(s.window/4, maxAsked/2) && (f.asked() > 0 || !lingered) {
		return nil, f.asked() == 0
	}
	return f.recordPull(n), false
}

// maxAsked is the most that f should have asked for at one time.
func (f *feed) maxAsked() int {
	if f.paused() || f.copies == nil && f.source.queue.crowded.Load() {
		return 0
	}
	return min(max(maxAskedBytes/max(f.largest, 1), 1), cmp.Or(f.config.MaxRequestBatch, math.MaxInt))
}

// paused reports whether f reads copies for the app while the user's consumer is paused.
func (f *feed) paused() bool {
	return f.copies != nil && f.open != nil && f.source.queue.userSettings().paused()
}

func (f *feed) recordPull(n int) *plannedPull {
	request := wire.Pull{Batch: n, Expires: min(pullExpiry, cmp.Or(f.config.MaxRequestExpires, pullExpiry)), Group: f.group()}
	f.inbox.asked += n
	if expiry := time.Now().Add(request.Expires); expiry.After(f.inbox.expiry) {
		f.inbox.expiry = expiry
	}
	return &plannedPull{from: consumerName{f.name.stream, f.config.Durable}, inbox: f.inbox, request: request}
}

// group is the priority group that a pull must name, if there is one.
func (f *feed) group() string {
	if len(f.config.PriorityGroups) > 0 {
		return f.config.PriorityGroups[0]
	}
	return ""
}

// noteMessage learns from a message that has arrived.
func (f *feed) noteMessage(r wire.Receipt, size int) {
	f.largest = max(size, f.largest-f.largest/8)
	f.noteBacklog(r.Pending * uint64(size))
}

// noteBacklog has retries that are due go ahead of new messages while they take up
// much of storage.max_bytes. Otherwise a failing app could fill both the retry and
// the line stream, and neither would have anywhere to empty into.
func (f *feed) noteBacklog(bytes uint64) {
	if q := f.source.queue; f.ready && q.storage.MaxBytes > 0 {
		q.crowded.Store(bytes > uint64(q.storage.MaxBytes/8))
	}
}
