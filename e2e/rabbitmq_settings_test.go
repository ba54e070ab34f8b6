package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// withArguments runs a test through push and the listener, on a queue that is declared with arguments.
func withArguments(t *testing.T, kind testbroker.Kind, args amqp.Table, test func(*testing.T, *rig.Rig)) {
	t.Parallel()
	for _, door := range []*rig.Door{rig.Push, rig.AMQP} {
		t.Run(door.Name, func(t *testing.T) {
			t.Parallel()
			q := testbroker.Reserve(t, kind)
			q.Arguments = args
			q.Create(t)
			test(t, rig.New(t, door, q))
		})
	}
}

func TestTheQueuesOwnLimitsMeetNoRetryOrRedrive(t *testing.T) {
	limits := amqp.Table{"x-max-length": int32(10), "x-message-ttl": int32(600_000), "x-dead-letter-exchange": "nowhere"}
	withArguments(t, testbroker.Classic, limits, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=3s", "--queue-disable-mode=off", "--on-reject=dead-letter")
		pod := r.Start(rig.Replies(map[string]rig.Reply{"poison": rig.Reject, "bad": rig.Fail}))
		var all []testbroker.Message
		for i := range 3 {
			all = append(all, publish(t, r, fmt.Sprint("poison-", i), 10)...)
			r.AwaitCounts(rig.Counts{Dead: len(all)})
		}
		all = append(all, publish(t, r, "bad", 8)...)
		pod.AwaitMetric(8, "antidote_retries_scheduled_total")
		pod.Stop()

		all = append(all, publish(t, r, "live", 5)...)
		expectText(t, "the redrive", r.Do("dlq", "redrive", r.Queue.Name, "--all", "--yes"), "30")
		r.AwaitCounts(rig.Counts{Waiting: len(all)})
		expect(t, "what is in the queue itself", r.Queue.Depth(t), 5)
		r.Start(rig.Healthy)
		r.AwaitSuccess(all...)
		r.Finish(rig.Counts{})
	})
}

func TestARetryKeepsItsPriority(t *testing.T) {
	withArguments(t, testbroker.Classic, amqp.Table{"x-max-priority": int32(9)}, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=3s")
		r.Concurrency = 1
		send := func(name string, n int, priority uint8) (sent []testbroker.Message) {
			for _, m := range rig.Orders(name, n) {
				r.Queue.PublishAMQP(t, amqp.Publishing{MessageId: m.ID, Priority: priority})
				sent = append(sent, m)
			}
			return sent
		}
		retries := append(send("low", 3, 1), send("high", 1, 9)...)
		pod := r.Start(always(rig.Fail))
		pod.AwaitMetric(len(retries), "antidote_retries_scheduled_total")
		pod.Stop()
		backlog := send("middle", 30, 5)
		r.AwaitCounts(rig.Counts{Waiting: len(retries) + len(backlog)})

		var mu sync.Mutex
		var order []string
		r.Start(func(m rig.Message) rig.Reply {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, m.ID[:strings.IndexByte(m.ID, '-')])
			return rig.Succeed
		})
		r.AwaitSuccess(append(retries, backlog...)...)
		r.Finish(rig.Counts{})
		expect(t, "the order", slices.Compact(order), []string{"high", "middle", "low"})
	})
}

func TestADisabledQueueOutlastsAnExpiresPolicy(t *testing.T) {
	rows := rig.Table{{Door: rig.Push, Kind: testbroker.Quorum}, {Door: rig.AMQP, Kind: testbroker.Classic}}
	rows.Run(t, func(t *testing.T, r *rig.Rig) {
		pod := r.Start(rig.Healthy)
		r.AwaitSuccess(publish(t, r, "first", 1)...)
		r.Do("disable", r.Queue.Name)
		pod.AwaitState("disabled")
		backlog := publish(t, r, "backlog", 20)
		const expires = `{"expires": 8000}`
		r.Queue.Node.SetPolicy(t, r.Queue.Name, expires)
		for range 2 {
			unused := r.Queue.Another(t)
			r.Queue.Node.SetPolicy(t, unused.Name, expires)
			testbroker.Eventually(t, "an unused queue to expire", func() bool { return len(r.Queue.Node.QueuesUnder(t, unused.Name)) == 0 })
		}
		r.Do("enable", r.Queue.Name)
		r.AwaitSuccess(backlog...)
		r.ExpectOffers(1, backlog...)
	})
}

func TestALostPlaceIsAnErrorUntilItIsCleared(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.Classic))
	name, dead := r.Queue.Name, r.Queue.Prefix+".dead."+r.Queue.Name
	pod := r.Start(rig.Answer("poison", rig.Reject))
	publish(t, r, "poison", 1)
	r.AwaitCounts(rig.Counts{Dead: 1})
	pod.AwaitMetric(0, "antidote_lost_places")
	pod.Stop()
	lift := r.Queue.Node.SetPolicy(t, dead, `{"expires": 1000}`)
	testbroker.Eventually(t, "the dead letters to expire", func() bool { return len(r.Queue.Node.QueuesUnder(t, dead)) == 0 })
	lift()

	status := r.Try("status", name)
	expect(t, "the exit code of status", status.Code, 3)
	expectText(t, "the status", status.Stdout, name+" is in trouble", "lost: messages may be lost", dead)
	healthy := r.Queue.Another(t).Name
	expectText(t, "the status of another name and a glob", statusWithGlob(t, r, healthy, name+"*").Stdout, healthy, name, "lost")
	expect(t, "the exit code of an export", r.Try("dlq", "export", name).Code, 1)
	expectText(t, "any other command", r.Try("peek", name).Stderr, "may be lost", dead)
	pod = r.Start(rig.Healthy)
	pod.Sidecar.AwaitLog("was deleted with whatever it held")
	pod.AwaitMetric(1, "antidote_lost_places")
	testbroker.Eventually(t, "the place to be made again", func() bool { return r.Try("dlq", "export", name).Code == 0 })
	r.Do("enable", name)
	r.Do("status", name)
	pod.AwaitMetric(0, "antidote_lost_places")
	if shown := statusWithGlob(t, r, healthy, name+"*").Stdout; !strings.Contains(shown, healthy) || strings.Contains(shown, name) {
		t.Errorf("the status should show the named queue, and not a healthy one that only a glob covers:\n%s", shown)
	}
}

// statusWithGlob runs status with a configuration of one name and one glob.
func statusWithGlob(t *testing.T, r *rig.Rig, name, glob string) rig.Result {
	t.Helper()
	file := filepath.Join(t.TempDir(), "antidote.yaml")
	must(t, os.WriteFile(file, fmt.Appendf(nil, "listen: 127.0.0.1:5673\nqueues: [{name: %s}, {name: '%s'}]\n", name, glob), 0o600))
	return rig.Command{Args: []string{"status", "--config", file, "--broker", r.Queue.URL, "--broker-prefix", r.Queue.Prefix}}.Run(t)
}

func TestALossShowsWhenTheQueueAndTheListOfQueuesExpiredToo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.Classic))
	name, prefix, node := r.Queue.Name, r.Queue.Prefix, r.Queue.Node
	dead, list := prefix+".dead."+name, prefix+".queues"
	pod := r.Start(rig.Answer("poison", rig.Reject))
	publish(t, r, "poison", 1)
	r.AwaitCounts(rig.Counts{Dead: 1})
	pod.Stop()
	lifts := []func(){node.SetCatchAll(t, prefix, `{"expires": 1000}`), node.SetPolicy(t, name, `{"expires": 1000}`)}
	testbroker.Eventually(t, "every queue to expire", func() bool {
		return !slices.ContainsFunc(slices.Concat(node.QueuesUnder(t, prefix), node.QueuesUnder(t, name)), func(q string) bool {
			return !strings.HasPrefix(q, prefix+".net")
		})
	})
	for _, lift := range lifts {
		lift()
	}

	withNoFile := func(args ...string) rig.Result {
		return rig.Command{Args: append(args, "--broker", r.Queue.URL, "--broker-prefix", prefix)}.Run(t)
	}
	for command, result := range map[string]rig.Result{"status": withNoFile("status"), "find": withNoFile("find", "poison-0")} {
		expect(t, "the exit code of "+command, result.Code, 1)
		expectText(t, command, result.Stderr, list, "was deleted", "name a queue")
	}
	expectText(t, "the status of a name and a glob", statusWithGlob(t, r, name, "other.*").Stderr, list, "was deleted")
	status := withNoFile("status", name)
	expect(t, "the exit code of the queue's status", status.Code, 3)
	expectText(t, "the queue's status", status.Stdout, "lost: messages may be lost", dead)
	expectText(t, "a search of the queue", withNoFile("find", "poison-0", name).Stdout, "Not searched", dead)
	expect(t, "never guarded", r.Status().NeverGuarded, false)
	expectText(t, "a list of dead letters", r.Try("dlq", "list", name).Stderr, "was deleted with whatever it held")
	if said := r.Try("disable", name).Stderr; strings.Contains(said, "ever guarded") {
		t.Errorf("disable takes the loss for a wrong name: %s", said)
	}
	r.Do("retire", name)
	expectText(t, "the status once it is retired", withNoFile("status", name).Stderr, "no record")
	expectText(t, "a search once it is retired", withNoFile("find", "poison-0").Stderr, "knows no queue")
}

func TestOneQueuesPermissionsReachNoOtherOnRabbitMQ(t *testing.T) {
	t.Parallel()
	mine := rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.Quorum))
	theirs := rig.New(t, rig.Push, mine.Queue.Another(t))
	theirs.Set("--conversation-header=cart")
	theirs.Start(rig.Answer("poison", rig.Reject))
	publish(t, theirs, "poison", 1)
	theirs.Do("conversation", "end", theirs.Queue.Name, "a")
	theirs.AwaitCounts(rig.Counts{Dead: 1})

	allowed := jsonLines[checkReport](t, mine.Do("check", "--json"))[0].Permissions
	login := mine.Queue.Node.AddUser(t, testbroker.Permissions{Configure: allowed["configure"][0], Write: allowed["write"][0], Read: allowed["read"][0]})
	mine.Config.Broker.URL = login.URL
	mine.Set("--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=100ms")
	mine.Start(rig.Answer("bad", rig.Fail))
	publish(t, mine, "bad", 1)
	expect(t, "the replicas that answer", len(mine.AwaitCounts(rig.Counts{Dead: 1}).Replicas), 1)
	mine.Do("disable", mine.Queue.Name)
	mine.Do("dlq", "redrive", mine.Queue.Name, "--all", "--yes")

	other := theirs.Queue.Name
	for _, args := range [][]string{
		{"dlq", "export", other},
		{"dlq", "delete", other, "--all", "--yes"},
		{"disable", other},
		{"poison-handling", other, "off"},
		{"conversation", "end", other, "b"},
		{"conversation", "reopen", other, "a"},
	} {
		result := mine.Try(args...)
		expect(t, fmt.Sprint("the exit code and the output of ", args), []any{result.Code, result.Stdout}, []any{1, ""})
		expectText(t, "the refusal", result.Stderr, "ACCESS_REFUSED")
	}
	conn, err := amqp.Dial(login.URL)
	must(t, err)
	defer conn.Close()
	for _, exchange := range []string{"", mine.Queue.Prefix + ".places." + other, mine.Queue.Prefix + ".news." + other, mine.Queue.Prefix + ".changes"} {
		ch, err := conn.Channel()
		must(t, err)
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		must(t, ch.Publish(exchange, "dead", false, false, amqp.Publishing{}))
		_ = ch.Qos(0, 0, false) // Its answer comes after any refusal.
		_ = ch.Close()
		expectText(t, "publishing to "+exchange, fmt.Sprint(<-closed), "ACCESS_REFUSED")
	}
	status := theirs.AwaitCounts(rig.Counts{Dead: 1})
	expect(t, "their state", []any{status.State, status.PoisonHandling, len(endedConversations(t, theirs))}, []any{"enabled", true, 1})
}
