package listener

import (
	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// errorText returns no more of an app's words than a history keeps, as they are held until the NAK.
func errorText(a wire.Ack) string {
	return policy.Excerpt(string(a.Rest[:min(len(a.Rest), door.MaxDetail)]), policy.MaxError)
}

// verdictOf returns what an ack means, and reports false for one that settles nothing.
func verdictOf(a wire.Ack) (door.Verdict, bool) {
	switch a.Word {
	case wire.WordAck, wire.WordNext:
		return door.Verdict{Outcome: policy.Success}, true
	case wire.WordNak:
		return door.Verdict{Outcome: policy.Failure, Cause: "NAK", Delay: a.Delay}, true
	case wire.WordTerm:
		return door.Verdict{Outcome: policy.Poison, Cause: "TERM", Detail: string(a.Rest)}, true
	default:
		return door.Verdict{}, false
	}
}

// statusNotTaken is what the server says of an ack that reaches no consumer.
const statusNotTaken = "503"

// ack acts on an ack of a message that a listener handed out. None is relayed,
// even if its lease is unknown: the server would apply it to whatever has that
// sequence, and a +TERM would discard a message with no dead letter.
func (s *session) ack(receipt wire.Receipt, a wire.Ack, reply string) {
	verdict, _ := verdictOf(a)
	// Only these promise the app that the message will not come again.
	void := verdict.Outcome == policy.Success || verdict.Outcome == policy.Poison
	var acked broker.Delivery
	// The first check blocks the app's later frames, so that its acks keep their order.
	if q := s.findQueue(receipt.Queue); q != nil && s.proveAck(receipt.Queue) == nil {
		var counts bool
		acked, counts = s.settle(q, keyOf(receipt), a)
		void = void && !counts
	}
	switch {
	case reply == "":
	case a.Word == wire.WordNext:
		subject := s.apis[0] + wire.PullEndpoint + receipt.Queue
		frame := wire.PubFrame(subject, reply, a.Rest)
		if !s.request(subject, &wire.Frame{Raw: frame, Reply: []byte(reply), Body: a.Rest}) {
			s.inject(frame)
		}
	case void:
		s.refuseAck(reply)
	default:
		s.answer(receipt.Queue, reply, acked)
	}
}

// receiverOf returns the subscription that gets a reply, or nil.
func (s *session) receiverOf(reply string) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs.receiver(reply)
}

// refuseAck fails the request of an ack that has ended nothing. A client with no headers would take any reply for success, so it is left to time out.
func (s *session) refuseAck(reply string) {
	if sub := s.receiverOf(reply); sub != nil && s.headers.Load() {
		s.sendStatus(&pull{sub: sub, inbox: reply}, statusNotTaken)
	}
}

// answer replies to an ack that asks for it: if it was a success, only once the server has it.
func (s *session) answer(queue, reply string, acked broker.Delivery) {
	if acked == nil {
		s.injectIdleAck(queue, reply)
		return
	}
	sub := s.receiverOf(reply)
	s.workers.Go(func() {
		switch {
		case s.account.Confirm(s.ctx, acked) != nil:
			// The app's request times out, as it would with the server away.
		case sub == nil:
			s.injectIdleAck(queue, reply)
		default:
			s.deliver(sub, reply, nil, nil, nil)
		}
	})
}

// settle applies an ack to its lease. It returns the delivery if the guard has now acked
// it, and reports whether the ack counts, or repeats one that did.
func (s *session) settle(q *queueState, key leaseKey, a wire.Ack) (acked broker.Delivery, counts bool) {
	verdict, final := verdictOf(a)
	switch a.Word {
	case wire.WordInProgress:
		if !q.leases.Extend(key, 0) && !q.leases.Knows(key) {
			s.noteEarlierWork(q)
		}
	case wire.WordError:
		q.leases.Explain(key, errorText(a))
	}
	if !final {
		return nil, false
	}
	l := q.leases.Take(key, verdict.Outcome)
	// A delivery that is not alive has died with its consumer, and its ack could hit another message.
	lapsed := l != nil && l.Delivery == nil
	alive := l != nil && !lapsed && l.Delivery.Alive()
	counts = l.Settle(verdict) && (alive || lapsed)

	q.mu.Lock()
	repeats := !counts && q.ended.has(key, verdict.Outcome)
	if counts {
		q.ended.note(key, verdict.Outcome)
	}
	q.mu.Unlock()
	if !repeats && (l == nil || l.Key != key) {
		s.noteEarlierWork(q)
	}
	if counts && alive && verdict.Outcome == policy.Success {
		acked = l.Delivery
	}
	return acked, counts || repeats
}

// noteEarlierWork is called for a word about a message that has no lease. A client keeps
// its buffer over a reconnect, so all that this client has sent waits behind such messages.
func (s *session) noteEarlierWork(q *queueState) {
	for _, d := range q.dispatchersOf(s) {
		d.leases.Working()
	}
}

func (q *queueState) dispatchersOf(s *session) (its []*dispatcher) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for d := range q.dispatchers {
		if d.session == s {
			its = append(its, d)
		}
	}
	return its
}

// endings remembers how recent messages were settled, so that a repeated ack can be told from one that counts for nothing.
type endings [1024]ending

type ending struct {
	sequence uint64
	stored   int64
	outcome  policy.Outcome
}

func (e *endings) of(key leaseKey) *ending { return &e[key.sequence%uint64(len(e))] }

func (e *endings) note(key leaseKey, outcome policy.Outcome) {
	*e.of(key) = ending{key.sequence, key.stored, outcome}
}

// has reports whether the message was last settled with this outcome, or with a success.
func (e *endings) has(key leaseKey, outcome policy.Outcome) bool {
	last := e.of(key)
	return last.sequence == key.sequence && last.stored == key.stored && (last.outcome == outcome || last.outcome == policy.Success)
}
