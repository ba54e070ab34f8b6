package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var tenureTests = topic{
	"OneOwnerAtATime":              oneOwnerAtATime,
	"QueuesHaveOwnersOfTheirOwn":   queuesHaveOwnersOfTheirOwn,
	"AnOwnerThatIsCutOffGivesWay":  anOwnerThatIsCutOffGivesWay,
	"AnEndedTenureSettlesNothing":  anEndedTenureSettlesNothing,
	"OrderOutlastsAnEnd":           orderOutlastsAnEnd,
	"OrderOutlastsTwoCuts":         orderOutlastsTwoCuts,
	"OrderOutlastsAReconnect":      orderOutlastsAReconnect,
	"OrderOutlastsAClosedWindow":   orderOutlastsAClosedWindow,
	"AnotherReaderIsToldAndPasses": anotherReaderIsToldAndPasses,
}

func oneOwnerAtATime(w *world) {
	r, standby := w.connect(), w.connect()
	for range 2 {
		o := r.own()
		ctx, cancel := context.WithTimeout(w.ctx(), 4*glance)
		_, err := standby.tryOwn(ctx)
		cancel()
		equal(w, "the standby waits", errors.Is(err, context.DeadlineExceeded), true)
		equal(w, "broken", o.isBroken(), false)
		w.must(o.tenure.Err())

		time.AfterFunc(glance, o.end)
		heir := standby.own()
		equal(w, "the first tenure is over", o.isBroken(), true)
		heir.end()
		heir.awaitBreak()
	}
}

func queuesHaveOwnersOfTheirOwn(w *world) {
	o := w.start().takeOver()
	o.store(blocked(o.consume("a")[0]))
	w.on(w.user.Another(w)).start().takeOver()
	equal(w, "broken", o.isBroken(), false)
}

func anOwnerThatIsCutOffGivesWay(w *world) {
	o, proxy := w.ownBehind()
	c := blocked(o.consume("a")[0])
	o.store(c)
	w.publish("b")
	held := append(o.fetch(c), o.readInOrder().expect("b")...)

	proxy.Close()
	heir := w.start().takeOver(c)
	o.awaitBreak()
	proxy.Open()
	o.awaitReached(true)
	for _, d := range held {
		equal(w, "alive", d.Alive(), false)
	}
	w.settle(held...)
	equal(w, "a broken tenure stores", o.Store(w.ctx(), []broker.Copy{blocked(held[1])})[0] == nil, false)
	equal(w, "a broken tenure fetches", errorOf(o.tenure.Fetch(w.ctx(), []string{c.ID})) == nil, false)
	o.end()

	equal(w, "fetched", idsOf(heir.fetch(c)), []string{"a"})
	heir.readInOrder().expect("b")
	equal(w, "the heir's tenure is broken", heir.isBroken(), false)
}

func anEndedTenureSettlesNothing(w *world) {
	o := w.start().takeOver()
	c := blocked(o.consume("a")[0])
	o.store(c)
	w.publish("b")
	held := append(o.fetch(c), o.readInOrder().expect("b")...)
	o.end()
	for _, d := range held {
		equal(w, "alive", d.Alive(), false)
	}
	w.settle(held...)
	o.takeOver(c).readInOrder().expect("b")
}

// expectRest acks each delivery as it comes. They must be these, and no more.
func (s *reader) expectRest(ids []string) {
	s.w.Helper()
	for _, id := range ids {
		s.expect(id)[0].Ack()
	}
	s.expectNothing()
}

// settleSome takes a whole window, acks a few from its middle, and takes those that come in their place.
// It returns the ids that are left.
func (s *reader) settleSome(ids []string) (left []string) {
	s.w.Helper()
	held := s.expect(ids[:orderWindow]...)
	s.w.settle(held[1], held[4], held[5])
	s.expect(ids[orderWindow : orderWindow+3]...)
	return slices.Concat(ids[:1], ids[2:4], ids[6:])
}

func orderOutlastsAnEnd(w *world) {
	ids := numbered(60)
	w.publish(ids...)
	for range 3 {
		o := w.start().takeOver()
		ids = o.readInOrder().settleSome(ids)
		o.end()
	}
	o := w.start().takeOver()
	o.readInOrder().expectRest(ids)
	w.must(o.lastDisorder())
}

// The second owner holds both messages that came again and new ones.
func orderOutlastsTwoCuts(w *world) {
	ids := numbered(60)
	w.publish(ids...)
	for range 2 {
		o, proxy := w.ownBehind()
		ids = o.readInOrder().settleSome(ids)
		proxy.Close()
	}
	o := w.start().takeOver()
	o.readInOrder().expectRest(ids)
	w.must(o.lastDisorder())
}

// A tenure may or may not outlast its connection. Either way, messages may be repeated and none is skipped.
func orderOutlastsAReconnect(w *world) {
	ids := numbered(300)
	w.publish(ids...)
	o, proxy := w.ownBehind()
	main := o.readInOrder()
	for next := 0; next < len(ids); {
		w.eventually("a delivery or a break", func() bool { return main.count() > 0 || o.isBroken() })
		if main.count() == 0 {
			o.end()
			// Each of an adapter's connections learns of the cut by itself, and a call on one fails until then.
			testbroker.Await(w, func() error {
				next, err := o.tryOwn(w.ctx())
				if err == nil {
					if err = next.tenure.List(w.ctx(), func(c broker.Waiting) { w.Errorf("%s is blocked", c.ID) }); err != nil {
						next.end()
					}
				}
				if err == nil {
					o = next
				}
				return err
			})
			main = o.readInOrder()
			continue
		}
		d := main.next()
		at := slices.Index(ids, d.Message().ID)
		if at > next {
			w.Fatalf("%s came before %s", ids[at], ids[next])
		}
		if d.Ack(); at == next {
			if next++; next%100 == 50 {
				proxy.Cut()
			}
		}
	}
}

func orderOutlastsAClosedWindow(w *world) {
	ids := numbered(100)
	w.publish(ids...)
	o := w.start().takeOver()
	main := o.readInOrder()
	for range 5 {
		held := main.take(3)
		ack(held[1:]...)
		main.SetWindow(0)
		main.AwaitPause(w.ctx())
		late := main.take(main.count())
		equal(w, "deliveries", idsOf(slices.Concat(held, late)), ids[:3+len(late)])
		ids = ids[3+len(late):]
		ack(late...)
		main.expectNothing()
		main.SetWindow(orderWindow)
		equal(w, "alive", held[0].Alive(), true)
		held[0].Ack()
	}
	main.expectRest(ids)
	w.must(o.lastDisorder())
}

func anotherReaderIsToldAndPasses(w *world) {
	o := w.start().takeOver()
	main, other := o.readInOrder(), w.start().read(broker.LaneMain, 0)
	main.onDeliver(broker.Delivery.Ack)
	other.onDeliver(broker.Delivery.Ack)
	other.SetWindow(2)
	keepPublishing := func(what string, done func() bool) {
		w.Helper()
		w.eventually(what, func() bool {
			w.publish("", "", "", "")
			return done()
		})
	}
	keepPublishing("the other reader to be told of", func() bool { return o.lastDisorder() != nil })
	main.take(main.count())
	keepPublishing("the source to go on", func() bool { return main.count() > 0 })
	other.close()
	keepPublishing("the disorder to end", func() bool { return o.lastDisorder() == nil })
	equal(w, "broken", o.isBroken(), false)
}
