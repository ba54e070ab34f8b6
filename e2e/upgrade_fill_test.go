package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	// dueDelay ends before the upgrade, and waitingDelay after it.
	dueDelay     = 10 * time.Second
	waitingDelay = 30 * time.Second
	disabledFor  = "the upgrade"
)

// legacy is a queue whose every place and record the last release has filled.
type legacy struct {
	*rig.Rig
	t      *testing.T
	pod    *rig.Pod          // of the last release
	sender *testbroker.Queue // gets the notices

	// The messages, by where the last release has left them.
	dead, ended, due, waiting, suspects, first, backlog []testbroker.Message

	// What its commands showed.
	status        rig.Status
	letters       []rig.DeadLetter
	line          []lined
	conversations []endedConversation
	audit         []string
	exportFile    string

	upgraded, cured atomic.Bool
	awaitRelease    func()
}

// lined is a line of `antidote peek --json`.
type lined struct {
	Place, Subject string
	MessageID      string `json:"message_id"`
	Attempts       int
	History        []rig.Attempt
}

// oversize returns an order that leaves its copy no room for antidote's state. RabbitMQ
// then keeps the state in the body, and JetStream keeps the copy in parts.
func oversize(r *rig.Rig, name string) []testbroker.Message {
	orders := rig.Orders(name+"-oversize", 1)
	if r.Queue.Kind == testbroker.JetStream {
		orders[0].Body = noise(1<<20 - 200)
	} else {
		orders[0].Headers["note"] = strings.Repeat("h", 130_000)
	}
	return orders
}

// app serves both releases. After the upgrade it rejects what it had failed or held,
// so that each of those messages shows its whole history as a dead letter.
func (l *legacy) app(m rig.Message) rig.Reply {
	switch {
	case l.cured.Load(), m.Is("good"), m.Is("flaky") && m.Cycle > 0:
		return rig.Succeed
	case m.Is("bad"), m.Is("flaky"):
		return rig.Fail
	case l.upgraded.Load(), m.Is("poison"):
		return rig.Reject
	case m.Is("due"):
		return rig.Reply{Outcome: rig.Failure, Delay: dueDelay}
	case m.Is("waiting"):
		return rig.Reply{Outcome: rig.Failure, Delay: waitingDelay}
	case m.Is("suspect"):
		l.awaitRelease()
	}
	return rig.Fail
}

// fill runs the last release until it has stored something of every kind, and leaves
// the queue disabled and that release's pod running.
func fill(t *testing.T, r *rig.Rig, release string) *legacy {
	t.Helper()
	r.Program, r.Commands = release, release
	r.Set("--receive-retry-count=0", "--max-retry-cycles=2", "--retry-cycle-delay=200ms", "--isolation-wait=1h")
	l := &legacy{Rig: r, t: t, sender: converse(t, r)}
	r.Do("poison-handling", r.Queue.Name, "off")
	l.pod = r.Start(l.app)
	l.fillDeadLetters()
	l.fillWaitingPlaces()

	l.status = r.AwaitCounts(rig.Counts{
		Waiting: len(slices.Concat(l.due, l.suspects, l.first, l.backlog)), Retrying: len(l.waiting), Dead: len(l.dead) + len(l.ended),
	})
	l.letters, l.line, l.conversations, l.audit = r.DeadLetters(), l.peek(), endedConversations(t, r), l.events()
	l.exportFile = rig.WriteFile(t, "dead.jsonl", r.Do("dlq", "export", r.Queue.Name, "--reason=rejected"))
	places := map[string]int{}
	for _, m := range l.line {
		places[m.Place]++
	}
	if places["first"] <= len(l.first) || places["suspects"] == 0 || len(l.conversations) != 2 || len(l.audit) == 0 {
		t.Fatalf("the last release has left these in line: %v; these conversations: %+v; and these events: %q", places, l.conversations, l.audit)
	}
	return l
}

func (l *legacy) fillDeadLetters() {
	l.Do("conversation", "end", l.Queue.Name, "untold")
	l.Do("conversation", "end", l.Queue.Name, "a")
	testbroker.Eventually(l.t, "the sidecar to hear of both ends", func() bool { return strings.Count(l.pod.Sidecar.Log(), heardEnd) == 2 })
	l.dead = slices.Concat(rig.Orders("poison", 2), oversize(l.Rig, "poison"), rig.Orders("bad-old", 2))
	l.ended = talk("ended", 1, "a", l.sender.Address())
	l.Queue.Publish(l.t, slices.Concat(l.dead, l.ended)...)
	l.AwaitCounts(rig.Counts{Dead: len(l.dead) + len(l.ended)})
	expectNotice(l.t, l.Rig, l.sender, endedConversations(l.t, l.Rig, "a")[0].Code)
}

func (l *legacy) fillWaitingPlaces() {
	l.due = append(rig.Orders("due", 3), oversize(l.Rig, "due")...)
	l.waiting = append(rig.Orders("waiting", 3), oversize(l.Rig, "waiting")...)
	l.suspects = rig.Orders("suspect", 3)
	var release func()
	l.awaitRelease, release = latch(l.t)
	l.Queue.Publish(l.t, slices.Concat(l.due, l.waiting)...)
	for _, m := range slices.Concat(l.due, l.waiting) {
		l.AwaitCalls(m.ID, 1)
	}
	testbroker.Await(l.t, func() error {
		// Each of the two bad ones has been through two cycles.
		want := float64(4 + len(l.due) + len(l.waiting))
		if got, err := l.pod.Metric("antidote_retries_scheduled_total"); got < want {
			return fmt.Errorf("%v retries are scheduled, want %v: %w", got, want, err)
		}
		return nil
	})

	// The app goes away twice with three messages, and then holds one of them alone.
	l.Queue.Publish(l.t, l.suspects...)
	for offers := 1; offers <= 2; offers++ {
		for _, m := range l.suspects {
			l.AwaitCalls(m.ID, offers)
		}
		l.pod.StopApp()
		l.pod.StartApp(l.app)
	}
	testbroker.Eventually(l.t, "a suspect's turn", func() bool {
		return slices.ContainsFunc(l.suspects, func(m testbroker.Message) bool { return len(l.Calls()[m.ID]) > 2 })
	})

	// What the sidecar has read meanwhile goes first in line when the queue is disabled.
	l.first = publish(l.t, l.Rig, "good-first", 3)
	testbroker.Eventually(l.t, "the sidecar to read ahead", func() bool { return l.Status().Replicas[0].Held > len(l.first) })
	l.Do("disable", l.Queue.Name, "--reason", disabledFor)
	l.pod.AwaitState("disabled")
	release()
	l.backlog = publish(l.t, l.Rig, "good-backlog", 3)
}

func (l *legacy) peek() []lined {
	return jsonLines[lined](l.t, l.Do("peek", l.Queue.Name, "--json"))
}

// events returns the audit log, an event on each line.
func (l *legacy) events() (events []string) {
	for _, e := range jsonLines[rig.Event](l.t, l.Do("events", "--json")) {
		events = append(events, fmt.Sprintf("%+v", e))
	}
	return events
}
