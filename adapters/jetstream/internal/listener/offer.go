package listener

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
)

// Offer writes the message to the oldest pull that it fits.
func (t *tap) Offer(o door.Offer) {
	m := t.session.account.View(o.Delivery)
	if o.Attempt.Number > 1 || bytes.Contains(m.Header, []byte("\nAntidote-")) {
		m.Header = withAttempt(m.Header, o)
	}
	d := t.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	t.granted--
	if !m.Copy && !o.Again {
		d.behind = m.Receipt.Pending
	}
	receipt := wire.Receipt{
		Scope: m.Receipt.Scope, Queue: d.queue, Deliveries: deliveries(o), Sequence: m.Receipt.Sequence,
		Position: d.position + 1, Stored: m.Receipt.Stored, Pending: d.behind, Guarded: true,
	}
	d.subject = receipt.Append(d.subject[:0])
	size := len(m.Subject) + len(d.subject) + len(m.Header) + len(m.Body)
	t.size += (size - t.size) / 8

	// Once one is refused, so are those behind it, to keep their order.
	for len(t.pulls) > 0 && len(t.unsent) == 0 {
		p := t.pulls[0]
		if p.MaxBytes > 0 && size > p.MaxBytes {
			t.tellUnfilled(p, statusTooLarge)
		} else if t.session.deliver(p.sub, m.Subject, d.subject, m.Header, m.Body) {
			now := time.Now()
			d.position, d.sequence = receipt.Position, max(d.sequence, receipt.Sequence)
			t.lend(o, receipt, size, now)
			t.charge(p, size, now)
			return
		}
		t.endFirstPull()
	}
	t.unsent = append(t.unsent, o.ID)
	t.wake.Wake()
}

// charge counts a message against the first pull.
func (t *tap) charge(p *pull, size int, now time.Time) {
	byBytes := p.MaxBytes > 0
	if byBytes {
		p.MaxBytes -= size
	}
	p.Batch--
	p.served, p.servedAt = true, now
	switch {
	case p.Batch == 0 && p.MaxBytes > 0:
		t.tellUnfilled(p, statusCompleted)
		t.endFirstPull()
	case p.Batch == 0, byBytes && p.MaxBytes == 0:
		t.filled = p.arrived
		t.endFirstPull()
	case t.granted <= 0, p.NoWait, t.openBytes >= maxHeldBytes:
		t.wake.Wake()
	}
}

// deliveries is the count that the app sees. It is above 1 whenever the app may have had the message.
func deliveries(o door.Offer) uint64 {
	if o.Again {
		return uint64(max(o.Attempt.Number, 2))
	}
	return uint64(o.Attempt.Number)
}

// withAttempt returns a header block with the attempt's headers in place of any
// of those names. A first attempt has none. They come first, where a malformed line cannot hide them.
func withAttempt(block []byte, o door.Offer) []byte {
	first, rest, _ := bytes.Cut(block, []byte("\r\n"))
	if len(rest) == 0 {
		first, rest = []byte("NATS/1.0"), []byte("\r\n")
	}
	with := fmt.Appendf(nil, "%s\r\n", first)
	if o.Attempt.Number > 1 {
		for name, value := range door.AttemptHeaders(o.Attempt) {
			with = fmt.Appendf(with, "%s: %s\r\n", name, value)
		}
	}
	for line := range bytes.Lines(rest) {
		if name, _, _ := bytes.Cut(line, []byte(":")); !slices.Contains(door.AttemptHeaderNames, string(name)) {
			with = append(with, line...)
		}
	}
	return with
}
