//go:build deploy

package compose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/e2e/internal/shell"
)

// The policy of pod.yaml.
const (
	cycles   = 2
	attempts = 3 * (cycles + 1)
)

// TestStacks plays the scenes in order on one stack for each broker. After each,
// every order so far must have met the fate of its kind.
func TestStacks(t *testing.T) {
	scenes := []struct {
		name string
		play func(*stack, *testing.T)
	}{
		{"retries and dead letters", (*stack).firstBatch},
		{"killer", (*stack).killer},
		{"disable and enable", (*stack).disableAndEnable},
		{"sidecar restart", (*stack).sidecarRestart},
		{"broker restart", (*stack).brokerRestart},
	}
	for broker, queue := range map[string]string{"rabbitmq": "orders", "nats": "ORDERS.billing"} {
		t.Run(broker, func(t *testing.T) {
			t.Parallel()
			s := up(t, broker, queue)
			for _, scene := range scenes {
				if !t.Run(scene.name, func(t *testing.T) { scene.play(s, t) }) {
					return
				}
			}
		})
	}
}

func kind(id string) string {
	kind, _, _ := strings.Cut(id, "-")
	return kind
}

// fates returns the orders sent so far that must be billed, and the reasons of those that must be dead.
func (s *stack) fates() (billed []string, dead map[string]string) {
	reasons := map[string]string{"broken": "exhausted", "malformed": "rejected", "killer": "crashed"}
	dead = map[string]string{}
	for _, id := range s.sent {
		if reason := reasons[kind(id)]; reason != "" {
			dead[id] = reason
		} else {
			billed = append(billed, id)
		}
	}
	return billed, dead
}

func (s *stack) account(t *testing.T) {
	t.Helper()
	good, dead := s.fates()
	await(t, func() error {
		billed := s.logged(t, "app", "billed")
		if i := slices.IndexFunc(good, func(id string) bool { return !slices.Contains(billed, id) }); i >= 0 {
			return fmt.Errorf("%s has not been billed", good[i])
		}
		return nil
	})
	s.awaitStatus(t, "enabled", rig.Counts{Dead: len(dead)})
	if diff := cmp.Diff(dead, s.deadLetters(t)); diff != "" {
		t.Errorf("dead letters (-want +got):\n%s", diff)
	}
}

func count(ids []string, want string) int {
	return len(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return id != want }))
}

func (s *stack) firstBatch(t *testing.T) {
	s.account(t)
	type tally struct{ Failed, Billed int }
	want := map[string]tally{"good": {0, 1}, "flaky": {4, 1}, "broken": {attempts, 0}, "malformed": {1, 0}}
	failed, billed := s.logged(t, "app", "failed"), s.logged(t, "app", "billed")
	for _, id := range s.sent {
		if got := (tally{count(failed, id), count(billed, id)}); got != want[kind(id)] {
			t.Errorf("%s: %+v, want %+v", id, got, want[kind(id)])
		}
	}
	for wanted := range want {
		if !slices.ContainsFunc(s.sent, func(id string) bool { return kind(id) == wanted }) {
			t.Errorf("the producer's batch has no %s order", wanted)
		}
	}
}

func (s *stack) killer(t *testing.T) {
	killer := s.send(t, "good", "killer", "good", "good", "good")[1]
	s.account(t)
	crashes := count(s.logged(t, "app", "crashed"), killer)
	if crashes < cycles+1 || crashes > cycles+4 {
		t.Errorf("the killer took the app down %d times, want %d to %d", crashes, cycles+1, cycles+4)
	}
	for service, want := range map[string]int{"app": crashes, "antidote": 0} {
		if got := inspect(t, s.container(service), "{{.RestartCount}}"); got != fmt.Sprint(want) {
			t.Errorf("%s was restarted %s times, want %d", service, got, want)
		}
	}
}

// disable stops the queue, and returns when the sidecar has heard of it.
func (s *stack) disable(t *testing.T) {
	t.Helper()
	shell.Do(t, s.antidote("disable", s.queue, "--reason", "migration"))
	await(t, func() error {
		output, _ := shell.Try(s.antidote("status", "--json", s.queue))
		if strings.Count(output, `"state":"disabled"`) != 2 {
			return fmt.Errorf("the queue and its replica should be disabled: %s", output)
		}
		return nil
	})
}

// expectWaiting checks that a disabled queue keeps the orders, and offers none.
func (s *stack) expectWaiting(t *testing.T, dead int, orders []string) {
	t.Helper()
	s.awaitStatus(t, "disabled", rig.Counts{Waiting: len(orders), Dead: dead})
	log := s.compose(t, "logs", "app")
	for _, id := range orders {
		if strings.Contains(log, id) {
			t.Errorf("a disabled queue offered %s", id)
		}
	}
}

func (s *stack) disableAndEnable(t *testing.T) {
	_, dead := s.fates()
	s.disable(t)
	s.expectWaiting(t, len(dead), s.send(t, "good", "good", "good"))
	shell.Do(t, s.antidote("enable", s.queue))
	s.account(t)
}

func (s *stack) sidecarRestart(t *testing.T) {
	started := inspect(t, s.container("app"), "{{.State.StartedAt}}")
	s.send(t, "flaky", "good")
	s.compose(t, "restart", "antidote")
	s.send(t, "good")
	s.account(t)
	if inspect(t, s.container("app"), "{{.State.StartedAt}}") != started {
		t.Error("the app was restarted with the sidecar")
	}
}

// brokerRestart restarts it twice: with retries under way, and with the queue disabled.
func (s *stack) brokerRestart(t *testing.T) {
	started := inspect(t, s.container("antidote"), "{{.State.StartedAt}}")
	s.send(t, "flaky", "good", "flaky")
	s.compose(t, "restart", "broker")
	s.account(t)

	_, dead := s.fates()
	s.disable(t)
	waiting := s.send(t, "good", "broken", "good")
	s.compose(t, "restart", "broker")
	s.expectWaiting(t, len(dead), waiting)
	shell.Do(t, s.antidote("enable", s.queue))
	s.account(t)
	if inspect(t, s.container("antidote"), "{{.State.StartedAt}}") != started {
		t.Error("the sidecar did not outlast the broker")
	}
}
