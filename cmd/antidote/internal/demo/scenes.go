package demo

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

var scenes = []scene{
	{"Healthy orders", "They go straight through.", (*stage).healthy},
	{"A flaky order", "Its bank is slow for a moment, so trying again at once does not help.", (*stage).flaky},
	{"A poison order", "It can never be billed. Left to the broker, it would come back for ever.", (*stage).poison},
	{"An outage", "Every order fails, and none is to blame.", (*stage).outage},
	{"One group's outage", "Only the orders of one subject fail, as a service that they need is down.", (*stage).groupOutage},
	{"A repair", "The poison order is still owed. Someone corrects it and sends it back.", (*stage).repair},
	{"A killer order", "Its invoice runs the app out of memory, so there is no error to count.", (*stage).killer},
	{"The accounts", "The broker's counts, against what the app saw.", (*stage).accounts},
}

const (
	goodOrder     = `{"cents": 1999}`
	flakyOrder    = `{"cents": 4500, "bank": "` + slowBank + `"}`
	poisonOrder   = `{"cents": "twelve"}`
	mendedOrder   = `{"cents": 1200}`
	invoicedOrder = `{"cents": 1999, "pages": 3}`
	killerOrder   = `{"cents": 1999, "pages": 2000000000}`
)

// The story's policy gives a failing order perCycle attempts in each of its cycles.
const perCycle, cycles = 2, 3

func (s *stage) healthy(ctx context.Context) {
	orders := s.placeOrders(ctx, 20, goodOrder)
	s.awaitBilled(ctx, orders)
	s.say("%d orders billed, in %d attempts", len(orders), len(s.app.callsFor(orders...)))
}

func (s *stage) flaky(ctx context.Context) {
	s.narrateAttempts(ctx, s.placeOrders(ctx, 1, flakyOrder)[0], 0, perCycle+1)
}

func (s *stage) poison(ctx context.Context) {
	bad := s.placeOrders(ctx, 1, poisonOrder)[0]
	s.narrateAttempts(ctx, bad, 0, perCycle)
	behind := s.placeOrders(ctx, 10, goodOrder)
	s.awaitBilled(ctx, behind)
	s.say("meanwhile, the %d orders behind it are billed", len(behind))
	s.narrateAttempts(ctx, bad, perCycle, perCycle*cycles)
	s.awaitEvent(ctx, "message_dead_lettered")
	s.fail(s.operator.List(ctx, queue, operator.Filter{}, func(d operator.DeadLetter) error {
		s.say("%s is a dead letter (%s). `antidote dlq export` has it whole:", d.MessageID, d.Reason)
		s.show("  body     %s", d.Body)
		s.show("  evidence %s", d.Evidence)
		label := "history"
		for _, e := range d.History {
			s.show("  %-7s  %s  attempt %d  %s", label, e.Time.Local().Format(time.TimeOnly), e.Attempt, e.Error)
			label = ""
		}
		return nil
	}))
}

func (s *stage) outage(ctx context.Context) {
	s.app.databaseDown.Store(true)
	orders := s.placeOrders(ctx, 40, goodOrder)
	s.say("the app's database is down, and %d orders arrive", len(orders))
	s.say("antidote pauses the queue: %s", s.awaitEvent(ctx, "queue_paused"))
	status := s.status(ctx)
	s.show("`antidote status`: %s, %d waiting, %d retrying", status.State, status.Waiting, status.Retrying)
	for range 2 {
		before := len(s.app.callsFor(orders...))
		s.waitUntil(ctx, "a probe", func() bool { return len(s.app.callsFor(orders...)) > before })
		s.say("a probe fails, which costs its order no attempt")
		// The status takes long enough for the rest of the round to pass.
		status = s.status(ctx)
	}
	s.app.databaseDown.Store(false)
	s.say("the database is back, and the queue is still %s", status.State)
	s.awaitEvent(ctx, "queue_resumed")
	s.say("a probe succeeds, and the queue resumes by itself")
	s.awaitBilled(ctx, orders)
	s.say("all %d orders are billed", len(orders))
}

func (s *stage) groupOutage(ctx context.Context) {
	const each = 10
	dead := s.status(ctx).Dead
	s.app.vouchersDown.Store(true)
	s.say("the voucher service is down, and every other order is on %s", voucherSubject)
	var vouchers []string
	for range each {
		vouchers = append(vouchers, s.placeOrdersOn(ctx, voucherSubject, 1, goodOrder)...)
		s.awaitBilled(ctx, s.placeOrders(ctx, 1, goodOrder))
	}
	paused := s.followEvents(ctx, "the group to be paused", func(e operator.Event) bool { return e.Type == "group_paused" })
	s.say("antidote pauses only %s, and the %d other orders are billed", paused.Group, each)
	s.show("`antidote status`: %s", s.status(ctx).Reason)
	before := len(s.app.callsFor(vouchers...))
	s.waitUntil(ctx, "a probe", func() bool { return len(s.app.callsFor(vouchers...)) > before })
	s.say("a probe of the group fails, which costs its order no attempt")
	s.app.vouchersDown.Store(false)
	s.awaitEvent(ctx, "group_resumed")
	s.say("the service is back, a probe succeeds, and the group resumes by itself")
	s.awaitBilled(ctx, vouchers)
	s.say("all %d voucher orders are billed, and %d became dead letters", len(vouchers), s.status(ctx).Dead-dead)
}

func (s *stage) repair(ctx context.Context) {
	summary, err := s.operator.Summarize(ctx, queue, operator.Filter{}, operator.ByError)
	s.fail(err)
	s.say("`antidote dlq groups` counts the dead letters by their error:")
	for _, g := range summary.Groups {
		s.show("  %d × %s", g.Count, g.Key)
	}
	var edits []operator.Edit
	s.fail(s.operator.List(ctx, queue, operator.Filter{}, func(d operator.DeadLetter) error {
		s.say("`antidote dlq export --editable` gives %s to correct:", d.MessageID)
		s.show("  %s  ──▶  %s", d.Body, mendedOrder)
		edits = append(edits, operator.Edit{ID: d.ID, BodyJSON: []byte(mendedOrder)})
		return nil
	}))
	plan, err := s.operator.PlanEdits(ctx, queue, edits, operator.Filter{})
	if s.fail(err); s.err != nil {
		return
	}
	result, err := s.operator.Apply(ctx, plan, 0)
	if s.fail(err); result.Done != 1 {
		s.fail(errors.New("the order was not sent back"))
		return
	}
	s.say("`antidote dlq redrive --from`: %d sent back, with a fresh budget", result.Done)
	s.narrateAttempts(ctx, result.MessageIDs[0], perCycle*cycles, perCycle*cycles+1)
}

func (s *stage) killer(ctx context.Context) {
	bad := s.placeOrders(ctx, 1, killerOrder)[0]
	beside := s.placeOrders(ctx, 7, invoicedOrder)
	for n, then := range []string{"It could be a deploy, so what it held just comes again", "What it has now lost twice is suspect"} {
		if s.waitUntil(ctx, "the app to die", func() bool { return len(s.worker.died()) > n }) {
			s.say("the app dies (%s). %s", s.worker.died()[n], then)
		}
	}
	death := s.followEvents(ctx, "the killer to be named", func(e operator.Event) bool {
		switch {
		case e.Type == "message_isolated" && e.Outcome == "loss":
			s.say("%s runs alone, and the app dies. That is charged", e.MessageID)
		case e.Type == "message_isolated":
			s.say("%s runs alone: %s", e.MessageID, e.Outcome)
		}
		return e.Type == "message_dead_lettered" && e.MessageID == bad
	})
	s.say("%s is a dead letter (%s), after %d crashes", bad, death.Reason, len(s.worker.died()))
	s.awaitBilled(ctx, beside)
	charged := slices.DeleteFunc(s.app.callsFor(beside...), func(c call) bool { return c.attempt == 1 })
	s.say("the %d orders beside it are billed, and %d were charged an attempt", len(beside), len(charged))
}

func (s *stage) accounts(ctx context.Context) {
	status := s.status(ctx)
	// The last acks may still be on their way.
	for status.Waiting+status.Retrying > 0 {
		status = s.status(ctx)
	}
	orders, err := s.shop.Stream(ctx, stream)
	if s.fail(err); err != nil {
		return
	}
	placed := int(orders.CachedInfo().State.Msgs)
	billed, repeats := s.app.billed(s.orders...)
	lost := placed - billed - status.Dead
	s.say("%d orders placed = %d billed + %d dead-lettered", placed, billed, status.Dead)
	s.show("%d waiting, %d retrying, %d lost, %d billed twice", status.Waiting, status.Retrying, lost, repeats)
	if lost != 0 || repeats != 0 {
		s.fail(errors.New("they do not add up"))
	}
}
