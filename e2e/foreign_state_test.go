package e2e

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const newerState = `{"version":2,"ledger":"reshaped"}`

// plantNewer writes to one of antidote's queues or streams as a later release would,
// and returns a check that it is still there.
func plantNewer(t *testing.T, q *testbroker.Queue, queue, subject string) (expectKept func()) {
	if q.Kind == testbroker.JetStream {
		js := q.JetStream(t)
		ack, err := js.Publish(t.Context(), subject, []byte(newerState))
		must(t, err)
		return func() {
			stream, err := js.Stream(t.Context(), ack.Stream)
			must(t, err)
			kept, err := stream.GetMsg(t.Context(), ack.Sequence)
			must(t, err)
			expect(t, subject, string(kept.Data), newerState)
		}
	}
	ours := *q
	ours.Exchange, ours.Subject = "", queue
	ours.PublishAMQP(t, amqp.Publishing{MessageId: "newer", Headers: amqp.Table{"Antidote-State": newerState}, Body: []byte(newerState)})
	return func() {
		stored, err := q.AMQP(t).Consume(queue, "", false, false, false, false, nil)
		must(t, err)
		for deadline := time.After(testbroker.Patience); ; {
			select {
			case d := <-stored:
				if string(d.Body) == newerState {
					return
				}
			case <-deadline:
				t.Fatalf("%s has lost what a newer version wrote", queue)
			}
		}
	}
}

func TestWhatANewerVersionStoredOutlastsEveryCommand(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		q := r.Queue
		r.Set("--conversation-header=cart")
		pod := r.Start(rig.Answer("poison", rig.Reject))
		r.Do("conversation", "end", q.Name, "a")
		publish(t, r, "poison", 1)
		r.AwaitCounts(rig.Counts{Dead: 1})
		checks := []func(){
			plantNewer(t, q, q.Prefix+".dead."+q.Name, q.Prefix+".dead."+q.Name+".letter.newer"),
			plantNewer(t, q, q.Prefix+".records."+q.Name, "$KV."+q.Prefix+"_records.conversation.newer"),
			plantNewer(t, q, q.Prefix+".audit.actions", q.Prefix+".audit.actions"),
		}
		r.AwaitSuccess(publish(t, r, "good", 1)...)
		r.AwaitCounts(rig.Counts{Dead: 2})
		pod.Stop()

		for _, action := range []string{"delete", "redrive"} {
			result := r.Try("dlq", action, q.Name, "--all", "--yes")
			expect(t, action+"'s exit code", result.Code, 1)
			expectText(t, action, result.Stderr, "1 dead letter", "stayed")
		}
		expectText(t, "the list", r.Try("dlq", "list", q.Name).Stderr, "newer version")
		r.AwaitCounts(rig.Counts{Dead: 1})
		r.Do("conversation", "reopen", q.Name, "a")
		expectText(t, "the audit log", r.Do("events"), "conversation_ended")
		expectText(t, "retire", r.Try("retire", q.Name).Stderr, "(messages: 1")
		for _, expectKept := range checks {
			expectKept()
		}
	})
}

// Any producer can write antidote's header on a message of its own.
func TestForgedStateChangesNothing(t *testing.T) {
	rows := rig.Table{{Door: rig.Push, Kind: testbroker.Quorum}, {Door: rig.AMQP, Kind: testbroker.Classic}}
	rows.Run(t, func(t *testing.T, r *rig.Rig) {
		// The head has an exchange, a routing key and, of the properties, only message_id.
		state := func(id, ledger string) string {
			head := fmt.Sprintf("\x05admin\x06refund\x00\x80%s%s", []byte{byte(len(id))}, id)
			return fmt.Sprintf(`{"version":1,"queue":%q,"id":"same","ledger":%s,"head_size":%d}`+"\n%s", r.Queue.Name, ledger, len(head), head)
		}
		// It goes the way that a retry of format 1 does.
		direct := *r.Queue
		direct.Exchange, direct.Subject = "", r.Queue.Name
		bodies := map[string]string{}
		forge := func(id, header, body string) {
			bodies[id] = body
			direct.PublishAMQP(t, amqp.Publishing{MessageId: id, Headers: amqp.Table{"Antidote-State": header}, Body: []byte(body)})
		}
		for id, ledger := range map[string]string{
			"bad-spent":   `{"attempts":1000,"cycle":1000,"cycle_attempts":1000,"strikes":1000}`,
			"bad-expired": `{"expires_at":"2001-01-01T00:00:00Z"}`,
			"bad-late":    `{"not_before":"9999-01-01T00:00:00Z"}`,
			"bad-suspect": `{"losses":1000,"parked":true,"tag":"x"}`,
		} {
			forge(id, state(id, ledger), "")
		}
		forge("bad-in-body", "body", state("bad-in-body", "{}")+"body")
		forge("bad-newer", "body", newerState+"\nbody")

		r.Set("--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=100ms", "--queue-disable-mode=off")
		r.Start(rig.Answer("bad", rig.Fail))
		r.Finish(rig.Counts{Dead: len(bodies)})
		for _, letter := range r.DeadLetters() {
			id := letter.MessageID
			expect(t, id+"'s fate", fmt.Sprint(letter.Reason, " ", letter.Attempts), "exhausted 2")
			expectBody(t, id, letter.Body, []byte(bodies[id]))
			for n, call := range r.AwaitCalls(id, 2) {
				expect(t, id+"'s routing key and attempt", []any{call.Subject, call.Attempt}, []any{r.Queue.Name, n + 1})
			}
		}
	})
}
