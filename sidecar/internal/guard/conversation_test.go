package guard_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

func conversing() policy.Config {
	c := budget(2, 1)
	c.ConversationHeader = "cart"
	return c
}

// say is publish, with each message in the conversation that its id's first letter names.
func (r *rig) say(ids string) {
	r.t.Helper()
	for id := range strings.FieldsSeq(ids) {
		r.user.Publish(r.t, testbroker.Message{ID: id, Headers: map[string]string{"cart": id[:1]}})
	}
}

// hearEnd tells the guard of an end, as the broker would.
func (r *rig) hearEnd(id string) {
	e := conversation.Ended{Queue: r.Queue.Name, ID: id, Ending: r.Policy.End(policy.Fault{Code: 5}, "ana", time.Now())}
	r.Changed(broker.Change{Record: e.Record()})
}

// awaitSettledEndings returns once the guard has done the readings of its start,
// which would forget an end that it has only heard of.
func (r *rig) awaitSettledEndings(c *consumer) {
	r.t.Helper()
	testbroker.Eventually(r.t, "the guard to watch", func() bool {
		must(r.t, r.Queue.Records.Delete(r.t.Context(), broker.Key{Kind: broker.KindConversation, Queue: r.Queue.Name}))
		return r.logs.FilterMessage("a conversation is open again").Len() > 0
	})
	r.say("warm-up")
	c.serve("warm-up", success)
}

func TestAnEndTakesWhatWaitsAtOnceAndWhatIsInFlightIfItFails(t *testing.T) {
	eachFeed(t, func(t *testing.T, attach func(*rig, int, int) *consumer) {
		r := newRig(t, conversing())
		c := attach(r, 8, 2)
		r.awaitSettledEndings(c)
		r.say("a1 a2 a3 b1 a4")
		succeeds, fails := c.take("a1"), c.take("a2")
		r.awaitHeld(5)

		r.hearEnd("a")
		r.awaitHeld(3)
		c.answer(succeeds, success)
		c.answer(fails, failure)
		c.serve("b1", success)
		r.awaitRest(broker.Counts{Dead: 3})
		c.wantNoOffer()
		for _, letter := range r.deadLetters() {
			if letter.Death.Reason != policy.ConversationEnded || letter.Message.ID == "a1" {
				t.Errorf("%s is dead as %s", letter.Message.ID, letter.Death.Reason)
			}
		}
	})
}

func TestPastTheLimitAnAppsEndTakesOnlyItsMessage(t *testing.T) {
	r := newRig(t, conversing())
	c := r.shared(1, 1)
	r.awaitSettledEndings(c)
	for i := range policy.MaxEnded - 1 {
		r.hearEnd("old" + strconv.Itoa(i))
	}
	end := door.Verdict{Outcome: policy.Poison, End: &policy.Fault{Code: 5}}
	r.say("a1 a2 b1 b2")
	c.serve("a1 b1", end)
	c.serve("b2", success)
	r.awaitRest(broker.Counts{Dead: 3})
	r.wantEvents(state.ConversationEnded, state.MessageDeadLettered, state.MessageDeadLettered, state.MessageDeadLettered)
	if r.logs.FilterMessageSnippet("too many are ended").Len() != 1 {
		t.Error("the log does not say why b goes on")
	}
}

// unread fails the test if its message is decoded.
type unread struct {
	broker.Delivery
	t *testing.T
}

func (u unread) Message() *broker.Message {
	u.t.Error("the guard decoded a healthy message")
	return u.Delivery.Message()
}

type oneByOne chan broker.Delivery

func (o oneByOne) Deliver(d broker.Delivery) { o <- d }
func (oneByOne) Trouble(error)               {}

func TestWhileNoneHasEndedNoMessageIsDecoded(t *testing.T) {
	r := newRig(t, conversing())
	must(t, r.Queue.Prepare(t.Context()))
	arrived, c := make(oneByOne, 1), r.consumer()
	source := r.Queue.Source(broker.LaneMain, arrived)
	t.Cleanup(source.Close)
	source.SetWindow(1)
	c.Attachment = r.Attach(c, door.Own)
	c.SetPrefetch(1)
	c.Grant(door.Messages(1))
	r.say("a1")
	c.Attachment.Deliver(unread{await(t, "a delivery", arrived), t})
	c.answer(c.next(), success)
	r.awaitRest(broker.Counts{})
}
