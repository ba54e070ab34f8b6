package listener

import (
	"fmt"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
)

// Clients match the server's statuses by their text.
const (
	statusNoMessages = "404 No Messages"
	statusExpired    = "408 Request Timeout"
	statusTooLarge   = "409 Message Size Exceeds MaxBytes"
	statusCompleted  = "409 Batch Completed"
	statusDeleted    = "409 Consumer Deleted"
)

// A guard cannot say that a queue is empty, only offer nothing. So a pull that
// will not wait is told so after a moment with no offer.
const (
	noWaitMoment = 10 * time.Millisecond
	// warmUp is how long the guard gets to read what it has just been asked for.
	warmUp = 100 * time.Millisecond
	// noWaitLimit applies when messages are known to be coming. Clients give up after a second.
	noWaitLimit = 750 * time.Millisecond
	// fastestHeartbeat keeps a pull from having its tap spin.
	fastestHeartbeat = 10 * time.Millisecond
)

// pull is a request of the app's. Its Batch and MaxBytes count down.
type pull struct {
	wire.Pull
	subject, inbox string
	frame          []byte // for the server, should it pass through
	sub            *subscription
	arrived        time.Time

	// Under the desk's mutex, once a tap has it.
	served   bool      // it has had a message
	servedAt time.Time // or when the tap got it
	beatAt   time.Time
}

// unfilled returns the header of a status that gives the client its credit back.
func (p *pull) unfilled(status string) []byte {
	return fmt.Appendf(nil, "NATS/1.0 %s\r\nNats-Pending-Messages: %d\r\nNats-Pending-Bytes: %d\r\n\r\n", status, p.Batch, p.MaxBytes)
}

// add takes on a pull, unless the consumer's limits rule it out.
func (t *tap) add(p *pull) {
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	if status := t.objection(p); status != "" {
		// A client with heartbeats would ask again at once. The server leaves it to miss them.
		if p.Heartbeat == 0 || status != statusCrowded {
			t.tell(p, status)
		}
		return
	}
	select {
	case <-p.sub.done:
	default:
		p.frame, p.servedAt = nil, time.Now()
		t.pulls, t.hurried = append(t.pulls, p), p.arrived.Sub(t.filled) < brisk
		t.wake.Wake()
	}
}

const statusCrowded = "409 Exceeded MaxWaiting"

func (t *tap) objection(p *pull) (status string) {
	switch c := &t.config; {
	case c.MaxRequestBatch > 0 && p.Batch > c.MaxRequestBatch:
		return fmt.Sprintf("409 Exceeded MaxRequestBatch of %d", c.MaxRequestBatch)
	case c.MaxRequestExpires > 0 && p.Expires > c.MaxRequestExpires:
		return fmt.Sprintf("409 Exceeded MaxRequestExpires of %v", c.MaxRequestExpires)
	case c.MaxRequestMaxBytes > 0 && p.MaxBytes > c.MaxRequestMaxBytes:
		return fmt.Sprintf("409 Exceeded MaxRequestMaxBytes of %d", c.MaxRequestMaxBytes)
	case len(c.PriorityGroups) > 0 && p.Group == "":
		return "400 Bad Request - Priority Group missing"
	case len(c.PriorityGroups) > 0 && !slices.Contains(c.PriorityGroups, p.Group):
		return "400 Bad Request - Invalid Priority Group"
	case len(t.pulls) >= c.MaxWaiting:
		return statusCrowded
	}
	return ""
}

// cancel drops the pulls of a subscription that has ended.
func (t *tap) cancel(sub *subscription) {
	t.desk.mu.Lock()
	defer t.desk.mu.Unlock()
	t.endPulls(func(p *pull) bool { return p.sub == sub })
}

// The rest of this file runs under the desk's mutex.

func (t *tap) endPulls(ends func(*pull) bool) {
	before := len(t.pulls)
	if t.pulls = slices.DeleteFunc(t.pulls, ends); len(t.pulls) < before {
		t.pulledAt = time.Now()
		t.wake.Wake()
	}
}

func (t *tap) endFirstPull() {
	first := t.pulls[0]
	t.endPulls(func(p *pull) bool { return p == first })
}

func (t *tap) tell(p *pull, status string) {
	t.session.deliver(p.sub, p.inbox, nil, []byte("NATS/1.0 "+status+"\r\n\r\n"), nil)
}

func (t *tap) tellUnfilled(p *pull, status string) {
	t.session.deliver(p.sub, p.inbox, nil, p.unfilled(status), nil)
}

// tendPulls sends the heartbeats and ends the pulls that are due.
func (t *tap) tendPulls(now time.Time, next *deadline) {
	t.endPulls(func(p *pull) bool {
		// An app that fills its batch before it acks would otherwise wait out the pull.
		if p.Expires != 0 && next.passed(p.arrived.Add(p.Expires), now) || p.served && t.full() {
			t.tellUnfilled(p, statusExpired)
			return true
		}
		if p.NoWait && (p.Expires == 0 || p.served) && next.passed(t.giveUpAt(p), now) {
			if t.desk.behind = 0; p.served && t.session.on210 {
				t.tellUnfilled(p, statusExpired)
			} else {
				t.tell(p, statusNoMessages)
			}
			return true
		}
		if every := max(p.Heartbeat, fastestHeartbeat); p.Heartbeat > 0 && next.passed(later(p.servedAt, p.beatAt).Add(every), now) {
			t.tell(p, fmt.Sprintf("100 Idle Heartbeat\r\nNats-Last-Consumer: %d\r\nNats-Last-Stream: %d", t.desk.position, t.desk.sequence))
			p.beatAt = now
			next.passed(now.Add(every), now)
		}
		return false
	})
}

// giveUpAt is when a pull that will not wait has waited long enough.
func (t *tap) giveUpAt(p *pull) time.Time {
	limit := p.servedAt.Add(noWaitLimit)
	switch {
	case t.flow == door.Quiet:
		return p.servedAt
	case t.flow == door.Pending, t.desk.behind > 0:
		return limit
	}
	return earlier(limit, later(p.servedAt.Add(noWaitMoment), t.askedAt.Add(warmUp)))
}

// deadline collects the earliest of the times that are still to come.
type deadline struct{ at time.Time }

// passed reports whether at has come, and otherwise notes it.
func (d *deadline) passed(at, now time.Time) bool {
	if !at.After(now) {
		return true
	}
	if d.at.IsZero() || at.Before(d.at) {
		d.at = at
	}
	return false
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
