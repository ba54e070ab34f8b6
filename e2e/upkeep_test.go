package e2e

import (
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// checkReport is what `antidote check --json` prints.
type checkReport struct {
	OK          bool
	Before      string
	Permissions map[string][]string
	Creates     []struct{ Kind, Name string }
	Queues      []struct{ Creates []struct{ Kind, Name string } }
}

// onBroker lists the queues or streams that antidote has there, but for a running process's own.
func onBroker(t *testing.T, q *testbroker.Queue) (names []string) {
	if q.Kind != testbroker.JetStream {
		return slices.DeleteFunc(q.Node.QueuesUnder(t, q.Prefix), func(name string) bool {
			return strings.HasPrefix(name, q.Prefix+".inbox.") || strings.HasPrefix(name, q.Prefix+".lock.") || strings.HasPrefix(name, q.Prefix+".creating.")
		})
	}
	for name := range q.JetStream(t).StreamNames(t.Context()).Name() {
		if name = strings.TrimPrefix(name, "KV_"); strings.HasPrefix(name, q.Prefix) {
			names = append(names, name)
		}
	}
	return names
}

// limitedLogin returns a rig whose antidote has only the permissions that check
// prints for it, and a queue that notices may go to.
func limitedLogin(t *testing.T, r *rig.Rig) (sender *testbroker.Queue, report checkReport) {
	sender = converse(t, r)
	report = jsonLines[checkReport](t, r.Do("check", "--json"))[0]
	expect(t, "what check created", onBroker(t, r.Queue), nil)
	allowed := report.Permissions
	if r.Queue.Kind != testbroker.JetStream {
		r.Config.Broker.URL = r.Queue.Node.AddUser(t, testbroker.Permissions{
			Configure: allowed["configure"][0], Write: allowed["write"][0], Read: allowed["read"][0],
		}).URL
		return sender, report
	}
	if report.Before != "" {
		r.Do("prepare")
	}
	list := func(subjects []string) string { return `["` + strings.Join(subjects, `", "`) + `"]` }
	r.Queue.Server.Reconfigure(t, "no_auth_user: admin",
		testbroker.Authorization("users: [{user: admin}, {user: antidote, password: p, permissions: {publish: %s, subscribe: %s}}]",
			list(allowed["publish"]), list(allowed["subscribe"])))
	r.Config.Broker.URL = strings.Replace(r.Queue.URL, "://", "://antidote:p@", 1)
	return sender, report
}

func TestTheWholeProductWorksWithOnlyThePermissionsThatCheckPrints(t *testing.T) {
	rig.EveryDoor.Where(func(row rig.Row) bool { return row.Kind != testbroker.Quorum }).Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=100ms", "--receive-error-handling=reject", "--queue-disable-mode=off")
		if r.Door.Listener {
			r.Config.Listen, r.Config.Queues[0].Name = testbroker.FreeAddr(t), r.Queue.Name+"*"
		}
		sender, report := limitedLogin(t, r)
		r.Config.Queues[0].Name = r.Queue.Name
		queue := r.Queue.Name
		do := func(says string, args ...string) string {
			t.Helper()
			result := r.Try(args...)
			if result.Code != 0 || strings.Contains(result.Stderr, "warn") || !strings.Contains(result.Stdout+result.Stderr, says) {
				t.Fatalf("antidote %s should say %q, and not warn: %+v", args, says, result)
			}
			return result.Stdout
		}
		do("is reached", "check")
		follow := r.Begin("events", "--follow")
		var cured atomic.Bool
		app := func(m rig.Message) rig.Reply {
			if cured.Load() {
				return rig.Succeed
			}
			return rig.Replies(map[string]rig.Reply{"poison": rig.Reject, "bad": rig.Fail})(m)
		}
		pod := r.NewPod()
		pod.Wiring.BrokerURL = r.Queue.URL // the app has its own login
		pod.StartApp(app)
		pod.StartSidecar()

		// A retry, a return, dead letters (one stored in parts on NATS), a notice and a success.
		poison := rig.Orders("poison", 3)
		poison[0].Body = noise(1<<20 - 200)
		r.Queue.Publish(t, slices.Concat(talk("bad", 1, "", sender.Address()), poison)...)
		pod.AwaitMetric(1, "antidote_returned_total")
		do("has ended", "conversation", "end", queue, "a")
		pod.Sidecar.AwaitLog(heardEnd)
		r.Queue.Publish(t, talk("a", 1, "a", sender.Address())...)
		r.AwaitSuccess(publish(t, r, "good", 1)...)
		r.AwaitCounts(rig.Counts{Dead: 4})
		expect(t, "what the sender got", len(sender.Take(t)), 2)
		do("yes", "conversation", "list", queue)
		do("open again", "conversation", "reopen", queue, "a")
		do("off", "poison-handling", queue, "off")
		do("on", "poison-handling", queue, "on")
		do("", "health", "--http", pod.Wiring.HTTP)
		pod.Stop()

		// A fault leaves a message first in line.
		r.Set("--receive-error-handling=fault")
		publish(t, r, "bad-stuck", 1)
		second := r.NewPod()
		second.Wiring.BrokerURL = r.Queue.URL
		second.StartApp(app)
		second.StartSidecar()
		second.AwaitState("disabled")
		r.AwaitCounts(rig.Counts{Waiting: 1, Dead: 4})
		do("bad-stuck-0", "peek", queue)
		do("dead letter", "remove", queue, "bad-stuck-0")
		do("", "enable", queue)
		do("disabled", "disable", queue)
		do("", "enable", queue)

		ids := letterIDs(do("poison-0", "dlq", "list", queue, "--json"))
		do("poison", "dlq", "show", queue, ids[1])
		do("removed", "dlq", "groups", queue, "--by=reason")
		exported := rig.WriteFile(t, "letters.jsonl", do("", "dlq", "export", queue, "--reason=conversation_ended"))
		cured.Store(true)
		do("", "dlq", "redrive", queue, "--from", exported, "--yes")
		do("", "dlq", "redrive", queue, "--reason=rejected", "--yes")
		do("", "dlq", "delete", queue, "--all", "--yes")
		r.AwaitSuccess(poison...)
		r.Finish(rig.Counts{})

		if !r.Door.Listener {
			expectForetold(t, report, onBroker(t, r.Queue))
		}
		do("is retired", "retire", queue)
		do("dead_letters_deleted", "events")
		follow.AwaitLog("queue_retired")
		for _, log := range []string{pod.Sidecar.Log(), second.Sidecar.Log(), follow.Log()} {
			if strings.Contains(log, "ACCESS_REFUSED") || strings.Contains(log, "Violation") || strings.Contains(log, "event not") {
				t.Errorf("something was refused:\n%s", log)
			}
		}
		if r.Queue.Kind == testbroker.JetStream && !r.Door.Listener {
			expectNoWiderAccess(t, r)
		}
	})
}

func expectForetold(t *testing.T, report checkReport, made []string) {
	t.Helper()
	var foretold []string
	for _, o := range slices.Concat(report.Creates, report.Queues[0].Creates) {
		// There has been no owner and no suspect. RabbitMQ has the suspects' queue ahead of its use, unless it was slow to create it.
		unused := strings.Contains(o.Name, ".blocked.") || strings.Contains(o.Name, ".lease.") ||
			strings.Contains(o.Name, ".line.suspects.") && !slices.Contains(made, o.Name)
		if !strings.Contains(o.Kind, "exchange") && !strings.Contains(o.Kind, "exclusive") && !unused {
			foretold = append(foretold, o.Name)
		}
	}
	expect(t, "what antidote created", slices.Sorted(slices.Values(made)), slices.Sorted(slices.Values(foretold)))
}

// expectNoWiderAccess shows that the login is in fact limited.
func expectNoWiderAccess(t *testing.T, r *rig.Rig) {
	t.Helper()
	for _, subject := range []string{r.Queue.Subject, "$JS.API.STREAM.DELETE." + r.Queue.Stream} {
		conn, err := nats.Connect(r.Config.Broker.URL, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		must(t, err)
		must(t, conn.Publish(subject, nil))
		must(t, conn.Flush())
		if conn.LastError() == nil {
			t.Errorf("the login may publish to %s", subject)
		}
		conn.Close()
	}
}

func TestCheckTellsTheScheduleAndTheConflicts(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	r, js := rig.New(t, rig.Push, q), q.JetStream(t)
	_, err := js.UpdateStream(t.Context(), jetstream.StreamConfig{Name: q.Stream, Subjects: []string{q.Subject}, AllowMsgTTL: true, MaxAge: testbroker.Patience * 60})
	must(t, err)
	r.Config.Queues = append(r.Config.Queues, rig.QueueConfig{Name: "LATER.c", Policy: rig.Keys{"preset": "msmq", "conversation_header": "cart"}})
	expectText(t, "the report", r.Do("check"), "12, in 4 cycles of 3, after waits of 10s, 1m, 10m.", "18, in 3 cycles of 6, after waits of 30m (the last repeats)",
		"antidote prepare", "MaxAge 1h", "LATER.c: the queue does not exist", "LATER.c: no sender can get a notice", "Not verified")

	_, err = js.CreateConsumer(t.Context(), q.Stream, jetstream.ConsumerConfig{Durable: "all", AckPolicy: jetstream.AckAllPolicy})
	must(t, err)
	result := r.Try("check", "--queue", q.Stream+".all")
	expect(t, "the exit code for a queue that cannot be guarded", result.Code, 2)
	expectText(t, "the report", result.Stdout, "want explicit acks")

	q.Server.Stop()
	result = r.Try("check")
	expect(t, "the exit code with no broker", result.Code, 1)
	expectText(t, "the report", result.Stdout, "refused", "Permission to publish", "$JS.API.CONSUMER.MSG.NEXT."+q.Name)
}

func TestRetireRefusesWhileAnythingIsLeft(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=1h", "--conversation-header=cart")
		other := r.Queue.Another(t)
		r.Guard(other, nil)
		pod := r.Start(rig.Replies(map[string]rig.Reply{"poison": rig.Reject, "bad": rig.Fail}))
		refused := func(queue *testbroker.Queue, why string) {
			t.Helper()
			result := r.Try("retire", queue.Name)
			expect(t, "the exit code", result.Code, 1)
			expectText(t, "the refusal", result.Stderr, why)
		}
		other.Publish(t, rig.Orders("bad", 1)...)
		poison := publish(t, r, "poison", 1)
		pod.AwaitMetric(1, "antidote_retries_scheduled_total", "queue="+other.Name)
		r.AwaitCounts(rig.Counts{Dead: 1})
		refused(r.Queue, "in use")
		pod.Stop()
		before := onBroker(t, r.Queue)
		refused(r.Queue, "(messages: 1")
		refused(other, "(messages: 1")
		expect(t, "what a refusal leaves", len(onBroker(t, r.Queue)), len(before))
		expectDead(t, r, poison...)

		r.Do("dlq", "delete", r.Queue.Name, "--all", "--yes")
		r.Do("disable", r.Queue.Name)
		r.Do("conversation", "end", r.Queue.Name, "a")
		publish(t, r, "waiting", 1)
		r.Do("retire", r.Queue.Name)
		mine := func(name string) bool {
			return strings.Contains(name, r.Queue.Name[strings.LastIndex(r.Queue.Name, "-"):])
		}
		if left := onBroker(t, r.Queue); slices.ContainsFunc(left, mine) || !slices.ContainsFunc(before, mine) {
			t.Errorf("retiring %s leaves %v of %v", r.Queue.Name, left, before)
		}
		status := r.Statuses()
		expect(t, "states", []string{status[0].State, status[1].State}, []string{"enabled", "enabled"})
		expect(t, "messages left", status[0].Waiting+status[1].Waiting+status[0].Retrying+status[1].Retrying, 2)
		expect(t, "ended conversations", endedConversations(t, r), nil)
		r.Do("retire", r.Queue.Name)
	})
}

// freezeWithNoLock stops a sidecar between its readings of records. On RabbitMQ, one that is stopped during
// a reading keeps its lock, and so holds up other readers until the broker misses its heartbeats.
func freezeWithNoLock(t *testing.T, r *rig.Rig, pod *rig.Pod) {
	t.Helper()
	testbroker.Eventually(t, "the sidecar to hold no lock", func() bool {
		must(t, syscall.Kill(pod.Sidecar.PID(), syscall.SIGSTOP))
		if q := r.Queue; q.Kind == testbroker.JetStream || len(q.Node.QueuesUnder(t, q.Prefix+".lock.")) == 0 {
			return true
		}
		must(t, syscall.Kill(pod.Sidecar.PID(), syscall.SIGCONT))
		return false
	})
}

func TestRetireNamesAFrozenReplicaThoughTheRecordsAreLocked(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		pod := r.Start(rig.Healthy)
		r.Do("disable", r.Queue.Name)
		pod.AwaitState("disabled")
		freezeWithNoLock(t, r, pod)
		if q := r.Queue; q.Kind != testbroker.JetStream {
			// If this is refused, the sidecar has got the lock after all.
			const exclusive = true
			_, _ = q.AMQP(t).QueueDeclare(q.Prefix+".lock.records."+q.Name, false, false, exclusive, false, nil)
			expect(t, "locks on the records", len(q.Node.QueuesUnder(t, q.Prefix+".lock.records.")), 1)
		}
		result := r.Try("retire", r.Queue.Name)
		expect(t, "the exit code", result.Code, 1)
		expectText(t, "the refusal", result.Stderr, "does not answer")
		must(t, syscall.Kill(pod.Sidecar.PID(), syscall.SIGKILL))
	})
}

func TestRetireRefusesWhileAReplicaIsFrozen(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		pod := r.Start(rig.Healthy)
		r.Do("disable", r.Queue.Name)
		pod.AwaitState("disabled")
		freezeWithNoLock(t, r, pod)
		result := r.Try("retire", r.Queue.Name)
		expect(t, "the exit code", result.Code, 1)
		expectText(t, "the refusal", result.Stderr, "does not answer")
		// Its request for a lock may have been on its way. The broker then frees that with its connection.
		if result = r.Try("status"); result.Stdout == "" {
			t.Log("the first status was held up:", result.Stderr)
			result = r.Try("status")
		}
		expectText(t, "the status", result.Stdout+result.Stderr, "disabled", "did not answer")

		must(t, syscall.Kill(pod.Sidecar.PID(), syscall.SIGCONT))
		r.Finish(rig.Counts{})
		r.Do("retire", r.Queue.Name)
	})
}
