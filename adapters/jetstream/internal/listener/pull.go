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
	statusHeartbeat  = "100 Idle Heartbeat\r\nNats-Last-Consumer: %d\r\nNats-Last-Stream: %d"
	statusNoMessages = "404 No Messages"
	statusExpired    = "408 Request Timeout"
	statusTooLarge   = "409 Message Size Exceeds MaxBytes"
	statusCompleted  = "409 Batch Completed"
	statusDeleted    = "409 Consumer Deleted"
	statusMaxWaiting = "409 Exceeded MaxWaiting"
)

// A guard cannot say that a queue is empty, only offer nothing. So a pull that
// will not wait is told so after a moment with no offer.
const (
	noWaitGrace = 10 * time.Millisecond
	// warmUp is how long the guard gets to read what it has just been asked for.
	warmUp = 100 * time.Millisecond
	// noWaitLimit applies when messages are known to be coming. Clients give up after a second.
	noWaitLimit = 750 * time.Millisecond
	// fastestHeartbeat keeps a pull from having its dispatcher spin.
	fastestHeartbeat = 10 * time.Millisecond
)

// pull is a request of the app's. Its Batch and MaxBytes count down.
type pull struct {
	wire.Pull
	subject, inbox string
	frame          []byte // for the server, should it pass through
	sub            *subscription
	arrived        time.Time

	// Under the queue's mutex, once a dispatcher has it.
	served   bool      // it has had a message
	servedAt time.Time // when it last had one, or else when the dispatcher got it
	activeAt time.Time // the same, or when it last had a heartbeat
}

func (s *session) sendStatus(p *pull, status string) {
	s.deliver(p.sub, p.inbox, nil, []byte("NATS/1.0 "+status+"\r\n\r\n"), nil)
}

// sendUnfilled sends a status that gives the client its credit back.
func (s *session) sendUnfilled(p *pull, status string) {
	s.sendStatus(p, fmt.Sprintf("%s\r\nNats-Pending-Messages: %d\r\nNats-Pending-Bytes: %d", status, p.Batch, p.MaxBytes))
}

// add takes on a pull, unless the consumer's limits rule it out.
func (d *dispatcher) add(p *pull) {
	d.queue.mu.Lock()
	defer d.queue.mu.Unlock()
	if status := d.refusalOf(p); status != "" {
		// A client with heartbeats would ask again at once. The server leaves it to miss them.
		if p.Heartbeat == 0 || status != statusMaxWaiting {
			d.session.sendStatus(p, status)
		}
		return
	}
	select {
	case <-p.sub.done:
	default:
		now := time.Now()
		p.frame, p.servedAt, p.activeAt = nil, now, now
		d.pulls, d.quickPuller = append(d.pulls, p), p.arrived.Sub(d.filled) < quickReturn
		d.wake.Wake()
	}
}

// refusalOf returns the status with which the server would refuse a pull, or "".
func (d *dispatcher) refusalOf(p *pull) (status string) {
	switch c := &d.config; {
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
	case len(d.pulls) >= c.MaxWaiting:
		return statusMaxWaiting
	}
	return ""
}

// cancel drops the pulls of a subscription that has ended.
func (d *dispatcher) cancel(sub *subscription) {
	d.queue.mu.Lock()
	defer d.queue.mu.Unlock()
	d.endPulls(func(p *pull) bool { return p.sub == sub })
}

// The rest of this file runs under the queue's mutex.

func (d *dispatcher) endPulls(ends func(*pull) bool) {
	before := len(d.pulls)
	if d.pulls = slices.DeleteFunc(d.pulls, ends); len(d.pulls) < before {
		d.pulledAt = time.Now()
		d.wake.Wake()
	}
}

func (d *dispatcher) endFirstPull() {
	first := d.pulls[0]
	d.endPulls(func(p *pull) bool { return p == first })
}

// servePullTimers sends the heartbeats that are due, and ends the pulls that have expired.
func (d *dispatcher) servePullTimers(now time.Time, next *deadline) {
	d.endPulls(func(p *pull) bool {
		// An app that fills its batch before it acks would otherwise wait out the pull.
		if p.Expires != 0 && next.passed(p.arrived.Add(p.Expires), now) || p.served && d.full() {
			d.session.sendUnfilled(p, statusExpired)
			return true
		}
		if p.NoWait && (p.Expires == 0 || p.served) && next.passed(d.giveUpAt(p), now) {
			if d.queue.pending = 0; p.served && d.session.on210 {
				d.session.sendUnfilled(p, statusExpired)
			} else {
				d.session.sendStatus(p, statusNoMessages)
			}
			return true
		}
		if every := max(p.Heartbeat, fastestHeartbeat); p.Heartbeat > 0 && next.passed(p.activeAt.Add(every), now) {
			d.session.sendStatus(p, fmt.Sprintf(statusHeartbeat, d.queue.position, d.queue.sequence))
			p.activeAt = now
			next.passed(now.Add(every), now)
		}
		return false
	})
}

// giveUpAt is when a pull that will not wait has waited long enough.
func (d *dispatcher) giveUpAt(p *pull) time.Time {
	switch {
	case d.flow == door.Quiet:
		return p.servedAt
	case d.flow == door.Pending, d.queue.pending > 0:
		return p.servedAt.Add(noWaitLimit)
	}
	return p.servedAt.Add(min(noWaitLimit, max(noWaitGrace, d.askedAt.Add(warmUp).Sub(p.servedAt))))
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
