package relay

import (
	"errors"
	"time"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// unlimited is the credit of a consumer that has set no prefetch.
	unlimited = 1 << 30
	// firstWindow is how many messages are worth holding for such a one, at first.
	firstWindow = 256
	// decisionTimeout is how long a cancel waits to learn if its consumer was guarded.
	decisionTimeout = 5 * time.Second
)

type treatment int

const (
	passing   treatment = iota
	undecided           // its guard is being looked for
	guarded
)

// consumer is one of the app's consumers or, if polled, its gets from one queue
// on one channel. It implements [door.Consumer].
type consumer struct {
	channel   *channel
	request   wire.Consume // with the tag that the broker knows
	appTag    string
	prefetch  uint16
	polled    bool
	treatment treatment
	reading   bool // the broker has it as a consumer
	unsent    bool // the broker has not yet been asked for it
	cancelled bool

	unwatch  func() // set while the watchdog watches it
	progress uint64 // see [watchdog.Activity]
	doubted  bool   // the broker may have dropped it, so it is to start again

	early       []*delivery // came while it was undecided
	whenDecided func()
	timer       alarm

	attachment door.Attachment
	flow       door.Flow
	steady     bool // the flow has been other than pending
	resting    bool // it has made no get for a while
	window     int  // the last prefetch told to the guard
	granted    int  // credit that has not come back as an offer
	open       int  // offers, or deliveries passed on, that are not settled
	own        int  // its deliveries in the guard's care
	unoffered  int  // the weight of those that the app has not been given
	left       uint32
}

func (k *consumer) Offer(o door.Offer) { k.post(letter{kind: letterOffer, offer: o}) }
func (k *consumer) Flow(f door.Flow)   { k.post(letter{kind: letterFlow, flow: f}) }

func (k *consumer) post(l letter) {
	l.consumer = k
	k.channel.session.mail.post(l)
}

// findGuard is called once the broker has let the app's own login read the queue.
// Until a guard is found the app sees a quiet queue.
func (k *consumer) findGuard() {
	c := k.channel
	k.treatment = undecided
	c.watched = append(c.watched, k)
	// A guard that is running is found with no I/O. Were the app to leave before it
	// was found, the broker would take back and count deliveries that no one saw.
	if c.session.host.Ready(k.request.Queue) {
		k.decide(c.session.host.Find(c.life, k.request.Queue))
		return
	}
	c.session.workers.Go(func() {
		var guard door.Guard
		var refusal error
		wait.Retry(c.life, func() error {
			guard, refusal = c.session.host.Find(c.life, k.request.Queue)
			if errors.Is(refusal, door.ErrNotListed) || errors.Is(refusal, broker.ErrUnguardable) || errors.Is(refusal, broker.ErrNoQueue) {
				return nil
			}
			return refusal
		}, func(error) { c.session.locked(k.confirm) })
		c.session.locked(func() {
			if c.life.Err() == nil && !c.leaving {
				k.decide(guard, refusal)
			}
		})
	})
}

func (k *consumer) decide(guard door.Guard, refusal error) {
	c := k.channel
	c.stir()
	early := k.takeEarly()
	if refusal == nil {
		k.treatment, k.attachment = guarded, guard.Attach(k, door.Own)
		k.tellGuard()
		if !k.polled {
			k.unwatch = c.session.upstream.Watchdog.Watch(k.request.Queue, k)
		}
	} else {
		k.treatment = passing
		c.session.host.PassThrough(k.request.Queue, refusal.Error())
	}
	for _, d := range early {
		k.take(d)
	}
	k.decided()
}

func (k *consumer) takeEarly() (early []*delivery) {
	early, k.early = k.early, nil
	for _, d := range early {
		k.channel.session.undecided -= d.weight()
	}
	return early
}

// afterDecision runs then once the deliveries that came before have been placed.
func (k *consumer) afterDecision(then func()) {
	if k.treatment != undecided {
		then()
		return
	}
	k.decided()
	k.whenDecided = then
	k.timer.set(k.channel.session, decisionTimeout, k.decided)
}

func (k *consumer) decided() {
	if then := k.whenDecided; then != nil {
		k.whenDecided = nil
		k.timer.stop()
		then()
	}
}

// stop frees what a consumer holds, when it or its channel ends.
func (k *consumer) stop() {
	k.takeEarly()
	k.timer.stop()
	if k.unwatch != nil {
		k.unwatch()
	}
}

// take places a delivery from the broker.
func (k *consumer) take(d *delivery) {
	c := k.channel
	if k.treatment != undecided {
		c.session.upstream.Received(k.request.Queue, &d.Content)
	}
	switch {
	case k.treatment == undecided && c.leaving:
	case k.treatment == guarded:
		k.own, k.unoffered, d.unoffered = k.own+1, k.unoffered+d.weight(), true
		k.progress++
		k.attachment.Deliver(d)
	case k.treatment == undecided:
		k.early = append(k.early, d)
		c.session.undecided += d.weight()
	case k.cancelled || k.polled && !c.polling(k):
		// The app was told that none was coming.
		c.settlements.Queue(wire.Settle{Method: wire.BasicNack, Tag: d.tag, Requeue: true})
	default:
		c.passOn(d)
		c.endPoll(k)
	}
}

// receive reads a letter from the guard.
func (k *consumer) receive(l *letter) {
	c := k.channel
	c.stir()
	switch l.kind {
	case letterFlow:
		k.flow, k.steady = l.flow, k.steady || l.flow != door.Pending
	case letterOffer:
		k.granted--
		k.noteOffered(k.owned(l.offer))
		if k.wanted() == 0 {
			k.decline(l.offer)
			return
		}
		k.open++
		k.confirm()
		c.offer(k, l.offer)
		c.endPoll(k)
	case letterAck, letterReject:
		k.own--
		k.noteOffered(l.delivery)
		if l.kind == letterReject {
			c.settlements.Queue(wire.Settle{Method: wire.BasicReject, Tag: l.delivery.tag})
		} else if !l.delivery.committed {
			c.settlements.Queue(wire.Settle{Method: wire.BasicAck, Tag: l.delivery.tag})
		}
	}
}

// owned returns the offer's delivery if this consumer read it, and otherwise nil.
func (k *consumer) owned(o door.Offer) *delivery {
	if d, ok := o.Delivery.(*delivery); ok && d.consumer == k {
		return d
	}
	return nil
}

func (k *consumer) noteOffered(d *delivery) {
	if d != nil && d.unoffered {
		k.unoffered, d.unoffered = k.unoffered-d.weight(), false
	}
}

// decline returns an offer that crossed with the taking back of its credit.
func (k *consumer) decline(o door.Offer) {
	k.tellGuard()
	k.attachment.Settle(o.ID, door.Verdict{Outcome: policy.Unsent})
}

// limit returns how many offers the app may hold now.
func (k *consumer) limit() int {
	c := k.channel
	switch {
	case k.cancelled || c.leaving || c.session.parting || k.polled && !c.polling(k):
		return 0
	case k.polled:
		return k.open + 1
	}
	limit := unlimited
	for _, prefetch := range [...]uint16{k.prefetch, c.sharedPrefetch} {
		if prefetch > 0 {
			limit = min(limit, int(prefetch))
		}
	}
	return limit
}

// wanted returns how many more offers the app may be given now.
func (k *consumer) wanted() int { return max(k.limit()-k.open, 0) }

// tellGuard brings the guard's idea of the consumer's appetite up to date.
func (k *consumer) tellGuard() {
	if k.treatment != guarded {
		return
	}
	if window := k.nextWindow(); window != k.window {
		k.window = window
		k.attachment.SetPrefetch(window)
	}
	if more := k.wanted() - k.granted; more != 0 {
		k.granted += more
		k.attachment.Grant(door.Messages(more))
	}
}

// nextWindow grows in steps and does not shrink, as each change makes the guard
// start its own reading again.
func (k *consumer) nextWindow() int {
	switch limit := k.limit(); {
	case k.cancelled || k.resting:
		return 0
	case limit == unlimited && k.open >= k.window:
		return max(firstWindow, 2*k.open)
	case limit == unlimited || limit <= k.window:
		return k.window
	default:
		return max(limit, 2*k.window)
	}
}

// retire reports whether the channel can forget the consumer. Detaching any sooner
// would leave deliveries to a broker that keeps them until the channel closes.
func (k *consumer) retire() bool {
	if k.treatment == guarded && k.cancelled && k.open == 0 && k.own == 0 {
		k.stop()
		k.attachment.Detach()
		return true
	}
	return k.treatment == passing && (!k.unsent || k.cancelled)
}
