package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// bookkeeper is an app that gives its trouble to some postings until they are mended, and books all others.
type bookkeeper struct {
	mu      sync.Mutex
	trouble map[string]rig.Reply
	booked  []string
}

func (b *bookkeeper) handle(m rig.Message) rig.Reply {
	b.mu.Lock()
	defer b.mu.Unlock()
	if reply, troubled := b.trouble[m.ID]; troubled && string(m.Body) != "mended" {
		return reply
	}
	b.booked = append(b.booked, m.ID)
	return rig.Succeed
}

func (b *bookkeeper) mend(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.trouble, id)
}

// expectBooked waits for the postings of one account, and checks their order.
func (b *bookkeeper) expectBooked(t *testing.T, want string) {
	t.Helper()
	var got []string
	testbroker.Await(t, func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		if got = slices.DeleteFunc(slices.Clone(b.booked), func(id string) bool { return id[0] != want[0] }); len(got) < len(strings.Fields(want)) {
			return fmt.Errorf("the app has booked %s, want %s", got, want)
		}
		return nil
	})
	expect(t, "the postings", strings.Join(got, " "), want)
}

// post publishes postings, each to the account that its id begins with.
func post(t *testing.T, q *testbroker.Queue, ids string) {
	for id := range strings.FieldsSeq(ids) {
		q.Publish(t, testbroker.Message{ID: id, Headers: map[string]string{"account": id[:1]}, Body: []byte(id)})
	}
}

// orderedByAccount leaves a failed posting waiting for an hour.
var orderedByAccount = rig.Keys{
	"ordered": true, "conversation_header": "account", "receive_retry_count": 0, "retry_cycle_delay": "1h", "on_reject": "dead-letter",
}

// onlyBroker runs a command that is told nothing of the queue's policy.
func onlyBroker(t *testing.T, r *rig.Rig, args ...string) string {
	t.Helper()
	result := rig.Command{Args: append(args, "--broker", r.Config.Broker.URL, "--broker-prefix", r.Config.Broker.Prefix)}.Run(t)
	if result.Code != 0 {
		t.Fatalf("antidote %s: %+v", args, result)
	}
	return result.Stdout
}

// withAnEndedAccount leaves A2, A3 and A4 as dead letters of the ended conversation A.
func withAnEndedAccount(t *testing.T, r *rig.Rig) (*bookkeeper, *rig.Pod) {
	r.Config.Queues[0].Policy = orderedByAccount
	app := &bookkeeper{trouble: map[string]rig.Reply{"A2": rig.Reject}}
	post(t, r.Queue, "A1 B1 A2 A3 B2 A4")
	pod := r.Start(app.handle)
	r.AwaitCounts(rig.Counts{Dead: 3})
	return app, pod
}

func TestReopeningRedrivesAConversationAheadOfItsNewerMessages(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		app, pod := withAnEndedAccount(t, r)
		queue := r.Queue.Name
		expectText(t, "the list", r.Do("conversation", "list", queue), "not while it has dead letters")
		expectText(t, "the export", onlyBroker(t, r, "dlq", "export", queue, "A3"), `"conversation":"A"`)
		refused := r.Try("dlq", "redrive", queue, "--all", "--yes")
		expect(t, "a plain redrive's exit code", refused.Code, 1)
		expectText(t, "its error", refused.Stderr, `"A", which has ended`, "--redrive")
		unanswered := r.Try("conversation", "reopen", queue, "A", "--redrive")
		expect(t, "the exit code with no answer", unanswered.Code, 2)
		expectText(t, "the question", unanswered.Stderr, "Reopen A, and redrive 3 dead letters in order?")
		r.AwaitCounts(rig.Counts{Dead: 3})

		app.mend("A2")
		r.Do("disable", queue)
		// Until the replica has heard, it would read A5 and dead-letter it too.
		pod.AwaitState("disabled")
		r.AwaitCounts(rig.Counts{Dead: 3})
		post(t, r.Queue, "A5")
		expectText(t, "the result", onlyBroker(t, r, "conversation", "reopen", queue, "A", "--redrive", "--yes"), "Redrove 3 dead letters in order.")
		r.Do("enable", queue)
		app.expectBooked(t, "A1 A2 A3 A4 A5")
		expect(t, "ended conversations", len(endedConversations(t, r)), 0)
		r.Finish(rig.Counts{})
	})
}

func TestAConversationIsRedrivenInOrderWithAnEditAndNoSidecar(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		app, pod := withAnEndedAccount(t, r)
		queue := r.Queue.Name
		pod.Stop()
		post(t, r.Queue, "A5")
		mended := strings.Replace(r.Do("dlq", "export", queue, "A2", "--editable"), `"body_text":"A2"`, `"body_text":"mended"`, 1)
		expectText(t, "the result", onlyBroker(t, r, "conversation", "reopen", queue, "A", "--redrive", "--yes", "--from", rig.WriteFile(t, "mended.json", mended)),
			"Redrove 3 dead letters (1 edited) in order.")
		expectText(t, "a second run", onlyBroker(t, r, "conversation", "reopen", queue, "A", "--redrive", "--yes"), "Nothing was changed.")
		expectText(t, "the status", r.Do("status", queue), "BLOCKED", "has 3 blocked messages.")

		r.Start(app.handle)
		app.expectBooked(t, "A1 A2 A3 A4 A5")
		expectText(t, "the events", r.Do("events", queue), "dead_letter_edited", "dead_letters_redriven", "conversation_reopened")
		r.Finish(rig.Counts{})
	})
}

func TestAPlainReopeningAndRedriveSayThatTheOrderIsLost(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		app, pod := withAnEndedAccount(t, r)
		expectText(t, "the result", onlyBroker(t, r, "conversation", "reopen", r.Queue.Name, "A"), "will now overtake its 3 dead letters")
		testbroker.Eventually(t, "the replica to hear of it", func() bool { return strings.Contains(pod.Sidecar.Log(), heardReopen) })
		post(t, r.Queue, "A5")
		app.expectBooked(t, "A1 A5")
		redriven := r.Try("dlq", "redrive", r.Queue.Name, "A3", "--yes")
		expectText(t, "the redrive", redriven.Stdout+redriven.Stderr, "Redrove 1 dead letter", "have gone on", "--redrive")
		app.expectBooked(t, "A1 A5 A3")
		r.Finish(rig.Counts{Dead: 2})
	})
}

func TestAnEndFromACommandWithNoPolicyLastsAsTheSidecarsSay(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--conversation-ttl=1h")
		withAnEndedAccount(t, r)
		type end struct {
			Kept    bool
			Ended   time.Time `json:"ended_at"`
			Expires time.Time `json:"expires_at"`
		}
		ended := jsonLines[end](t, onlyBroker(t, r, "conversation", "end", r.Queue.Name, "B", "--json"))[0]
		expect(t, "it is kept while it has dead letters", ended.Kept, true)
		expect(t, "its length", ended.Expires.Sub(ended.Ended), time.Hour)
	})
}

type blockedConversation struct {
	ID, Error          string
	MessageID          string `json:"message_id"`
	Messages, Attempts int
	Position           int64
}

func TestAnOperatorSeesRetriesAndSkipsWhatBlocksAConversation(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Config.Queues[0].Policy = orderedByAccount
		queue, app := r.Queue.Name, &bookkeeper{trouble: map[string]rig.Reply{"A1": rig.Fail, "B1": rig.Fail, "C1": rig.Fail}}
		post(t, r.Queue, "A1 A2 A3 B1 B2 C1 C2 D1")
		pods := []*rig.Pod{r.Start(app.handle), r.Start(app.handle)}
		r.AwaitCounts(rig.Counts{Blocked: 7})
		testbroker.Eventually(t, "an owner and a standby", func() bool {
			status := r.Do("status", queue)
			return strings.Contains(status, "  owner\n") && strings.Contains(status, "  standby\n") && strings.Contains(status, "7 blocked messages, in 3 conversations")
		})
		pods[0].AwaitMetric(7, "antidote_queue_messages", "where=blocked")
		expectText(t, "peek", r.Try("peek", queue).Stderr, "--blocked")
		listed := jsonLines[blockedConversation](t, onlyBroker(t, r, "conversation", "list", queue, "A", "--blocked", "--json"))
		if len(listed) != 1 || listed[0].MessageID != "A1" || listed[0].Messages != 3 || !strings.Contains(listed[0].Error, rig.ReplySecret) {
			t.Errorf("the list is %+v", listed)
		}

		app.mend("A1")
		expectText(t, "the retry", onlyBroker(t, r, "conversation", "retry", queue, "A"), "A1 is due now")
		app.expectBooked(t, "A1 A2 A3")
		expectText(t, "the question", r.Try("conversation", "skip", queue, "B").Stderr, "Dead-letter B1, and let 1 later message of B go on")
		expectText(t, "the skip", onlyBroker(t, r, "conversation", "skip", queue, "B", "--yes"), "B goes on")
		app.expectBooked(t, "B2")
		r.AwaitCounts(rig.Counts{Blocked: 2, Dead: 1})
		expect(t, "the exit code for one that has gone on", r.Try("conversation", "retry", queue, "B").Code, 1)

		for _, pod := range pods {
			pod.Stop()
		}
		expectText(t, "the list with no sidecar", r.Do("conversation", "list", queue, "--blocked"), "C1", "from now", rig.ReplySecret)
		expectText(t, "a skip with no sidecar", r.Do("conversation", "skip", queue, "C", "--yes"), "The next sidecar")
		last := r.Start(app.handle)
		app.expectBooked(t, "C2")
		last.AwaitMetric(1, "antidote_queue_owner")
		last.AwaitMetric(1, "antidote_dead_letters_total", "reason=removed")
		r.Finish(rig.Counts{Dead: 2})
		for _, letter := range r.DeadLetters() {
			expect(t, letter.MessageID+"'s reason", letter.Reason, "removed")
		}
		expect(t, "ended conversations", len(endedConversations(t, r)), 0)
	})
}

// unblockConversations uses the admin API on an ordered queue beside the rig's.
func unblockConversations(t *testing.T, r *rig.Rig, caller *admin) {
	ordered := rig.New(t, r.Door, r.Queue.Another(t))
	ordered.Config.Broker, ordered.Config.Queues[0].Policy = r.Config.Broker, orderedByAccount
	a := *caller
	a.queue = "/api/v1/queues/" + url.PathEscape(ordered.Queue.Name)
	app := &bookkeeper{trouble: map[string]rig.Reply{"A1": rig.Fail, "B1": rig.Fail, "C1": rig.Reject}}
	post(t, ordered.Queue, "A1 A2 B1 B2 C1 C2")
	ordered.Start(app.handle)
	ordered.AwaitCounts(rig.Counts{Blocked: 4, Dead: 2})
	a.await("/api/v1/queues", `"blocked":4`, `"role":"owner"`)

	b := fromJSON[struct{ Conversations []blockedConversation }](t, a.await(a.queue+"/conversations/blocked?search=b", `"total":1`)).Conversations[0]
	a.call(409, http.MethodPost, a.queue+"/conversations/skip", fmt.Sprintf(`{"id": "B", "position": %d}`, b.Position-1))
	a.post(a.queue+"/conversations/skip", fmt.Sprintf(`{"id": "B", "position": %d}`, b.Position))
	app.expectBooked(t, "B2")
	app.mend("A1")
	a.post(a.queue+"/conversations/retry", `{"id": "A"}`)
	app.expectBooked(t, "A1 A2")
	a.call(404, http.MethodPost, a.queue+"/conversations/retry", `{"id": "D"}`)

	expectText(t, "a plain redrive", a.call(409, http.MethodPost, a.queue+"/jobs", `{"action": "redrive", "filter": {}}`), "Reopen and redrive")
	a.call(400, http.MethodPost, a.queue+"/jobs", `{"action": "delete", "conversation": "C"}`)
	letter := jsonLines[rig.DeadLetter](t, ordered.Do("dlq", "export", ordered.Queue.Name, "C1"))[0]
	job := a.plan(fmt.Sprintf(`{"action": "redrive", "conversation": "C", "edit": {"id": %q, "body_text": "mended"}}`, letter.ID))
	expect(t, "redriven", a.finish(job).Done, 2)
	app.expectBooked(t, "C1 C2")
	ordered.Finish(rig.Counts{Dead: 1})
}
