package e2e

import (
	"fmt"
	"strings"
	"testing"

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
		for ch := q.AMQP(t); ; {
			d, found, err := ch.Get(queue, false)
			if must(t, err); !found {
				t.Fatalf("%s has lost what a newer version wrote", queue)
			} else if string(d.Body) == newerState {
				return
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
		checks := []func(){
			plantNewer(t, q, q.Prefix+".dead."+q.Name, q.Prefix+".dead."+q.Name+".letter.newer"),
			plantNewer(t, q, q.Prefix+".records", "$KV."+q.Prefix+"_records.conversation.newer"),
			plantNewer(t, q, q.Prefix+".audit.actions", q.Prefix+".audit.actions"),
		}
		publish(t, r, "poison", 1)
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

// Only on RabbitMQ does state come by the user's queue, where any producer can write.
func TestForgedStateAffectsOnlyItsMessage(t *testing.T) {
	rows := rig.Table{{Door: rig.Push, Kind: testbroker.Quorum}, {Door: rig.AMQP, Kind: testbroker.Classic}}
	rows.Run(t, func(t *testing.T, r *rig.Rig) {
		// The head has no exchange or routing key, and of the properties only message_id.
		state := func(id, queue, ledger string) string {
			head := fmt.Sprintf("\x00\x00\x00\x80%s%s", []byte{byte(len(id))}, id)
			return fmt.Sprintf(`{"version":1,"queue":%q,"id":"same","ledger":%s,"head_size":%d}`+"\n%s", queue, ledger, len(head), head)
		}
		forge := func(id, header, body string) {
			r.Queue.PublishAMQP(t, amqp.Publishing{MessageId: id, Headers: amqp.Table{"Antidote-State": header}, Body: []byte(body)})
		}
		const spent = `{"attempts":1000,"cycle":1000,"cycle_attempts":1000,"strikes":1000}`
		for id, ledger := range map[string]string{
			"bad-spent":   spent,
			"expired":     `{"expires_at":"2001-01-01T00:00:00Z"}`,
			"late":        `{"not_before":"9999-01-01T00:00:00Z"}`,
			"suspect":     `{"losses":1000,"parked":true,"tag":"x"}`,
			"bad-invalid": `{"attempts":-1}`,
		} {
			forge(id, state(id, r.Queue.Name, ledger), "")
		}
		forge("bad-elsewhere", state("bad-elsewhere", "another", spent), "")
		forge("bad-newer", newerState, "")
		forge("newer-in-body", "body", newerState+"\nbody")
		// Encoded again, this error would be over the size of any message that RabbitMQ 4 takes.
		forge("bad-swelling", "body", state("bad-swelling", r.Queue.Name, `{"expires_at":"2001-01-01T00:00:00Z","history":[{"error":"`+strings.Repeat("<", 3<<20)+`"}]}`))
		good := publish(t, r, "good", 20)

		r.Set("--receive-retry-count=1", "--max-retry-cycles=0", "--queue-disable-after=6")
		r.Start(rig.Answer("bad", rig.Fail))
		r.AwaitSuccess(append(good, testbroker.Message{ID: "suspect"})...)
		r.Finish(rig.Counts{Retrying: 1, Dead: 7})
		r.ExpectOffers(1, good...)
		fates := map[string]string{}
		for _, letter := range r.DeadLetters() {
			fates[letter.MessageID] = fmt.Sprint(letter.Reason, " ", letter.Attempts)
			if letter.MessageID == "newer-in-body" {
				expectBody(t, "the letter of a newer version", letter.Body, []byte(newerState+"\nbody"))
			}
		}
		expect(t, "the dead letters", fates, map[string]string{
			"bad-spent": "exhausted 1001", "expired": "expired 0", "newer-in-body": "unreadable 0",
			"bad-invalid": "exhausted 2", "bad-elsewhere": "exhausted 2", "bad-newer": "exhausted 2", "bad-swelling": "exhausted 2",
		})
	})
}
