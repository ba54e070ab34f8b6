package operator

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// stockOrdered leaves dead letters and blocked messages, as an owner would. The message "a2" is at position 2 of
// the conversation "a", its copy has the same id, and its body is its id too.
func stockOrdered(t *testing.T, kind testbroker.Kind, dead, blocked string) stocked {
	q := testbroker.NewQueue(t, kind)
	o := operatorOf(t, q)
	queue, err := o.Broker.Queue(q.Name)
	must(t, err)
	must(t, queue.Prepare(t.Context()))
	s, ids := stocked{o, t, q, queue}, strings.Fields(dead+" "+blocked)
	for _, id := range ids {
		q.Publish(t, testbroker.Message{ID: id, Body: []byte(id)})
	}
	deliveries := s.take(broker.LaneMain, len(ids))
	s.asOwner(func(broker.Tenure, []*conversation.Blocked) {
		for i, d := range deliveries {
			position, err := strconv.ParseInt(ids[i][1:], 10, 64)
			must(t, err)
			c := broker.Copy{ID: ids[i], Place: broker.PlaceBlocked, Ledger: policy.Ledger{Conversation: ids[i][:1], Position: position}, Original: d.Original()}
			if i < len(strings.Fields(dead)) {
				c.Place, c.Death = broker.PlaceDead, &broker.Death{Reason: policy.Exhausted, Time: time.Now()}
			}
			must(t, queue.Store(t.Context(), []broker.Copy{c})[0])
			d.Ack()
		}
	})
	return s
}

// asOwner fails the test if an operator has not ended its own tenure.
func (s stocked) asOwner(do func(broker.Tenure, []*conversation.Blocked)) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), testbroker.Patience)
	defer cancel()
	tenure, err := s.queue.Own(ctx)
	must(s.t, err)
	defer tenure.End()
	all, err := conversation.ReadBlocked(ctx, tenure)
	must(s.t, err)
	do(tenure, all)
}

// expectBlocked checks the bodies that the next owner would offer of a conversation.
func (s stocked) expectBlocked(id string, want ...string) {
	s.t.Helper()
	var got []string
	s.asOwner(func(tenure broker.Tenure, all []*conversation.Blocked) {
		for _, b := range slices.DeleteFunc(all, func(b *conversation.Blocked) bool { return b.ID != id }) {
			for _, entry := range b.Entries {
				fetched, err := tenure.Fetch(s.t.Context(), []string{entry.ID})
				must(s.t, err)
				got = append(got, string(fetched[0].Message().Body))
			}
		}
	})
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("the blocked messages of %s (-want +got):\n%s", id, diff)
	}
}

func (s stocked) expectDead(want ...string) {
	s.t.Helper()
	var got []string
	must(s.t, s.List(s.t.Context(), s.user.Name, Filter{}, func(d DeadLetter) error { got = append(got, string(d.Body)); return nil }))
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Errorf("the dead letters (-want +got):\n%s", diff)
	}
}

func (s stocked) end(id string) {
	e := conversation.Ended{Queue: s.user.Name, ID: id, Ending: policy.Ending{Time: time.Now(), Kept: true}}
	must(s.t, s.Broker.Records().Put(s.t.Context(), e.Record()))
	must(s.t, s.Broker.Records().Put(s.t.Context(), e.Receipt()))
}

func (s stocked) records(kinds ...broker.Kind) []broker.Record {
	records, err := s.Broker.Records().List(s.t.Context(), s.user.Name, kinds...)
	must(s.t, err)
	return records
}

func TestWithNoOwnerAnOperatorRedrivesAConversationInOrder(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		s := stockOrdered(t, kind, "a3 b1 a2 a4", "a5")
		ctx, name := t.Context(), s.user.Name
		s.end("a")
		for id, want := range map[string]error{"b1": ErrBadInput, "a9": ErrNotFound} {
			if _, err := s.PlanReopen(ctx, name, "a", []Edit{{ID: id, BodyText: new("x")}}); !errors.Is(err, want) {
				t.Errorf("an edit of %s: got %v, want %v", id, err, want)
			}
		}

		plan, err := s.PlanReopen(ctx, name, "a", []Edit{{ID: "a2", BodyText: new("mended")}, {ID: "a4"}})
		if result := s.apply(plan, err); !plan.InOrder || !plan.Reopens || plan.Edited != 1 || result.Done != 3 {
			t.Errorf("got %+v and %+v", plan, result)
		}
		s.expectBlocked("a", "mended", "a3", "a4", "a5")
		s.expectDead("b1")
		if left := s.records(broker.KindConversation, broker.KindNotified, broker.KindRequest); len(left) > 0 {
			t.Errorf("these records are left: %v", left)
		}
		events, err := s.Events(ctx, EventFilter{Queue: name})
		must(t, err)
		var types []string
		for _, e := range events {
			types = append(types, e.Type)
		}
		if diff := cmp.Diff([]string{state.DeadLetterEdited, state.DeadLettersRedriven, state.ConversationReopened}, types); diff != "" {
			t.Errorf("the events (-want +got):\n%s", diff)
		}
	})
}

func TestARedriveThatIsNoLongerAwaitedStands(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		s := stockOrdered(t, kind, "a1 a2", "")
		s.end("a")
		other := operatorOf(t, s.user)
		plan, err := other.PlanReopen(t.Context(), s.user.Name, "a", []Edit{{ID: "a1", BodyText: new("mended")}})
		must(t, err)
		s.asOwner(func(broker.Tenure, []*conversation.Blocked) {
			ctx, interrupt := context.WithCancel(t.Context())
			applied := make(chan error, 1)
			go func() { _, err := other.Apply(ctx, plan, 0); applied <- err }()
			testbroker.Eventually(t, "the request", func() bool { return len(s.records(broker.KindRequest)) == 1 })
			interrupt()
			if err := <-applied; !errors.Is(err, ErrRequestStands) {
				t.Errorf("got %v", err)
			}
		})
		s.expectDead("a2", "mended")
		if left := s.records(broker.KindConversation, broker.KindRequest); len(left) != 2 {
			t.Errorf("want the end and the request, got %v", left)
		}
	})
}

func TestAPlainRedriveIsRefusedWhileTheOrderCanBeKept(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		s := stockOrdered(t, kind, "a1 b1 c1 d1", "b2")
		ctx, name := t.Context(), s.user.Name
		s.end("a")
		for ids, why := range map[string]string{"": "has ended", "a1": "has ended", "b1": "has blocked", "c1 b1": "has blocked"} {
			if _, err := s.Plan(ctx, name, Redrive, Filter{IDs: strings.Fields(ids)}); !errors.Is(err, ErrOutOfOrder) || !strings.Contains(err.Error(), why) {
				t.Errorf("a redrive of %q: got %v", ids, err)
			}
		}
		early, err := s.Plan(ctx, name, Redrive, Filter{IDs: []string{"d1"}})
		must(t, err)
		s.end("d")
		if _, err := s.Apply(ctx, early, 0); !errors.Is(err, ErrOutOfOrder) {
			t.Errorf("a plan from before the end: got %v", err)
		}
		s.expectDead("a1", "b1", "c1", "d1")

		plan, err := s.Plan(ctx, name, Redrive, Filter{IDs: []string{"c1"}})
		if result := s.apply(plan, err); plan.OutOfOrder != 1 || result.Done != 1 {
			t.Errorf("in a conversation that has gone on: got %+v and %+v", plan, result)
		}
		s.apply(s.Plan(ctx, name, Delete, Filter{IDs: []string{"b1"}}))
		if reopened, err := s.ReopenConversation(ctx, name, "a"); err != nil || reopened.Overtaken != 1 {
			t.Errorf("a plain reopening: got %+v, %v", reopened, err)
		}
		s.expectDead("a1", "d1")
	})
}

func TestWithNoOwnerBlockedConversationsAreListedAndRequestsStay(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		s := stockOrdered(t, kind, "", "a2 b1 a1 a3")
		ctx, name := t.Context(), s.user.Name
		var listing sync.WaitGroup
		for range 3 { // as a console's callers do
			listing.Go(func() {
				if list, err := s.Blocked(ctx, name, ""); err != nil || list.Total != 2 || list.Messages != 4 {
					t.Errorf("got %+v, %v", list, err)
				}
			})
		}
		listing.Wait()
		if _, err := s.BlockedOne(ctx, name, "c"); !errors.Is(err, ErrNotFound) {
			t.Errorf("a conversation that is not blocked: got %v", err)
		}
		if _, err := s.Retire(ctx, name); !errors.Is(err, broker.ErrInUse) {
			t.Errorf("retiring: got %v", err)
		}

		head, err := s.BlockedOne(ctx, name, "a")
		must(t, err)
		if asked, err := s.SkipHead(ctx, head); err != nil || !asked.Pending || asked.MessageID != "a1" {
			t.Errorf("got %+v, %v", asked, err)
		}
		left := s.records(broker.KindRequest, broker.KindAnswer)
		if len(left) != 1 {
			t.Fatalf("want one request, got %v", left)
		}
		if r, _ := conversation.RequestOf(left[0]); r.Action != conversation.Skip || r.Conversation != "a" || r.Position != 1 || r.Actor != s.Actor {
			t.Errorf("the request is %+v", r)
		}
		s.expectBlocked("a", "a1", "a2", "a3")
	})
}

func TestReopeningAndRedrivingWithNoOrderNeedsTheHeader(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		q := testbroker.NewQueue(t, kind)
		s, ctx := stock(t, operatorOf(t, q), q, broker.PlaceDead, 2), t.Context()
		s.Config.Policy = policy.Default()
		_, err := s.EndConversation(ctx, q.Name, "acme", policy.Fault{Code: 1})
		must(t, err)
		if _, err := s.PlanReopen(ctx, q.Name, "acme", nil); !errors.Is(err, ErrBadInput) {
			t.Errorf("with no header: got %v", err)
		}
		s.Config.Policy.ConversationHeader = "tenant"
		plan, err := s.PlanReopen(ctx, q.Name, "acme", []Edit{{ID: "c1", BodyText: new("mended")}})
		if result := s.apply(plan, err); plan.InOrder || result.Done != 2 || len(s.records(broker.KindConversation)) > 0 {
			t.Errorf("got %+v and %+v", plan, result)
		}
		if body := s.take(broker.LaneReady, 2)[1].Message().Body; string(body) != "mended" {
			t.Errorf("the edited message is %s", body)
		}
	})
}
