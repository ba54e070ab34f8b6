//go:build deploy

// Package compose tests the image and deploy/compose on real containers. Run it
// with `make e2e-compose`.
package compose

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/e2e/internal/shell"
)

// patience allows for RabbitMQ to boot on a busy machine.
const patience = 5 * time.Minute

// await asks only once a second, as each question starts several processes.
func await(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain: %v", patience, err)
		}
		time.Sleep(time.Second)
	}
}

func uniqueName() string { return "antidote-e2e-" + strings.ToLower(rand.Text()[:8]) }

// stack is one of the compose files, running under a name of its own.
type stack struct {
	file, project, queue string
	sent                 []string
}

func up(t *testing.T, broker, queue string) *stack {
	s := &stack{file: "deploy/compose/" + broker + "/compose.yaml", project: uniqueName(), queue: queue}
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := shell.Try(s.command("logs", "--tail=80"))
			t.Log(log)
		}
		s.compose(t, "down", "--volumes", "--rmi=local", "--timeout=0")
	})
	s.compose(t, "up", "--detach")
	// The producer has sent its own batch once it has ended.
	if code := shell.Run(t, "docker", "wait", s.container("producer")); code != "0\n" {
		t.Fatalf("the producer exited with %s", code)
	}
	s.sent = s.logged(t, "producer", "sent")
	return s
}

func (s *stack) command(args ...string) *exec.Cmd {
	return shell.Tool("docker-compose", append([]string{"--file", s.file, "--project-name", s.project}, args...)...)
}

func (s *stack) compose(t *testing.T, args ...string) string {
	t.Helper()
	return shell.Do(t, s.command(args...))
}

func (s *stack) container(service string) string { return s.project + "-" + service + "-1" }

func (s *stack) antidote(args ...string) *exec.Cmd {
	return s.command(append([]string{"exec", "-T", "antidote", "antidote"}, args...)...)
}

// send runs the producer, and returns the orders' ids.
func (s *stack) send(t *testing.T, kinds ...string) []string {
	t.Helper()
	output, err := s.command(append([]string{"run", "--rm", "-T", "producer"}, kinds...)...).CombinedOutput()
	ids := idsAfter("sent", string(output))
	if err != nil || len(ids) != len(kinds) {
		t.Fatalf("the producer did not send %s (%v):\n%s", kinds, err, output)
	}
	s.sent = append(s.sent, ids...)
	return ids
}

// logged returns the ids that follow the verb in a service's log, over all its restarts.
func (s *stack) logged(t *testing.T, service, verb string) []string {
	t.Helper()
	return idsAfter(verb, s.compose(t, "logs", service))
}

func idsAfter(verb, log string) (ids []string) {
	for _, match := range regexp.MustCompile(` `+verb+` ([a-z]+-\w+)`).FindAllStringSubmatch(log, -1) {
		ids = append(ids, match[1])
	}
	return ids
}

// awaitStatus waits until the queue has the state and the counts, and the sidecar holds nothing.
func (s *stack) awaitStatus(t *testing.T, state string, counts rig.Counts) {
	t.Helper()
	await(t, func() error {
		output, err := shell.Try(s.antidote("status", "--json", s.queue)) // it exits 3 for a disabled queue
		var answer struct{ Queues []rig.Status }
		if json.Unmarshal([]byte(output), &answer) != nil || len(answer.Queues) != 1 {
			return fmt.Errorf("status printed %q: %w", output, err)
		}
		if q := answer.Queues[0]; q.State != state || q.Counts != counts || len(q.Replicas) != 1 || q.Replicas[0].Held > 0 {
			return fmt.Errorf("status is %+v, want %s with %+v", q, state, counts)
		}
		return nil
	})
}

// deadLetters returns each one's reason, by its order's id.
func (s *stack) deadLetters(t *testing.T) map[string]string {
	t.Helper()
	reasons := map[string]string{}
	for line := range strings.Lines(shell.Do(t, s.antidote("dlq", "export", s.queue))) {
		var letter rig.DeadLetter
		shell.Must(t, json.Unmarshal([]byte(line), &letter))
		reasons[letter.MessageID] = letter.Reason
	}
	return reasons
}

func inspect(t *testing.T, object, template string) string {
	t.Helper()
	return strings.TrimSpace(shell.Run(t, "docker", "inspect", "--format", template, object))
}
