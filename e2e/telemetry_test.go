package e2e

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestMetricsAndLogsTellWhatHappened(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		second := testbroker.FreeAddr(t)
		r.Set("--receive-retry-count=1", "--retry-cycle-delay=1h", "--metrics", second)
		publish(t, r, "good", 7)
		publish(t, r, "bad", 1)
		publish(t, r, "rejected", 3)
		pod := r.Start(rig.Replies(map[string]rig.Reply{"bad": rig.Fail, "rejected": rig.Reject}))
		r.AwaitCounts(rig.Counts{Retrying: 1, Dead: 3})

		queue := "queue=" + r.Queue.Name
		for _, series := range []struct {
			name, label string
			want        int
		}{
			{"antidote_attempts_total", "outcome=success", 7},
			{"antidote_attempts_total", "outcome=failure", 2},
			{"antidote_attempts_total", "outcome=poison", 3},
			{"antidote_dead_letters_total", "reason=rejected", 3},
			{"antidote_dead_letters_total", "reason=exhausted", 0},
			{"antidote_queue_messages", "where=waiting", 0},
			{"antidote_queue_messages", "where=retrying", 1},
			{"antidote_queue_messages", "where=dead", 3},
			{"antidote_queue_state", "state=enabled", 1},
			{"antidote_queue_state", "state=paused", 0},
			{"antidote_handler_seconds_bucket", "le=+Inf", 12},
		} {
			pod.AwaitMetric(series.want, series.name, queue, series.label)
		}
		for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
			status, _, err := rig.Get("http://" + second + path)
			must(t, err)
			expect(t, path+" on the second address", status, http.StatusOK)
		}

		pod.Stop()
		lines := map[string]int{}
		for line := range strings.Lines(pod.Sidecar.Log()) {
			var entry struct {
				MessageID string `json:"message_id"`
			}
			must(t, json.Unmarshal([]byte(line), &entry))
			lines[entry.MessageID]++
		}
		delete(lines, "")
		expect(t, "log lines about each message", lines, map[string]int{"bad-0": 2, "rejected-0": 1, "rejected-1": 1, "rejected-2": 1})
	})
}

// guardedByPassword returns a queue, and a URL for it with a password of its own.
func guardedByPassword(t *testing.T, kind testbroker.Kind) (*testbroker.Queue, *url.URL) {
	t.Helper()
	if kind == testbroker.JetStream {
		login := url.UserPassword("sidecar", "password-of-nats")
		password, _ := login.Password()
		broker := testbroker.StartNATS(t, testbroker.Authorization("user: %s, password: %q", login.Username(), password))
		broker.Login = []nats.Option{nats.UserInfo(login.Username(), password)}
		queue := broker.NewQueue(t)
		return queue, &url.URL{Scheme: "nats", User: login, Host: queue.Addr()}
	}
	queue := testbroker.NewQueue(t, kind)
	user := queue.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	return queue, &url.URL{Scheme: "amqp", User: url.UserPassword(user.Name, user.Password), Host: queue.Addr(), Path: "/"}
}

// The rig itself looks in every log and event for bodies and replies.
func TestPasswordsStayOutOfAllOutput(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbroker.Kind{testbroker.Classic, testbroker.JetStream} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			queue, login := guardedByPassword(t, kind)
			password, _ := login.User.Password()
			r := rig.New(t, rig.Push, queue)
			r.Set("--log-level=debug", "--preset=service-broker")
			r.Config.Broker.URL = login.String()
			events := r.Subscribe()
			pod := r.Start(rig.Answer("bad", rig.Fail))
			publish(t, r, "bad", 1)
			outputs := map[string]string{"the event": events.Next("queue_disabled").Raw}
			status := r.Try("status", "--json")
			expect(t, "the exit code of status", status.Code, 3)
			_, metrics, err := rig.Get("http://" + pod.Wiring.HTTP + "/metrics")
			must(t, err)
			pod.Stop()
			outputs["status"], outputs["metrics"], outputs["the log"] = status.Stdout+status.Stderr, metrics, pod.Sidecar.Log()

			login.User = url.UserPassword(login.User.Username(), password+"-mistyped")
			r.Config.Broker.URL = login.String()
			pod.StartSidecar()
			pod.AwaitHTTP("/readyz", http.StatusServiceUnavailable)
			refusal := r.Try("status")
			expect(t, "the exit code after a refused login", refusal.Code, 1)
			pod.Sidecar.AwaitLog(`"level":"warn"`)
			outputs["the refusal"], outputs["the refused sidecar's log"] = refusal.Stdout+refusal.Stderr, pod.Sidecar.Log()

			for what, text := range outputs {
				for _, secret := range []string{password, rig.BodySecret, rig.ReplySecret} {
					if text == "" || strings.Contains(text, secret) {
						t.Errorf("%s is empty, or holds %q: %s", what, secret, text)
					}
				}
			}
		})
	}
}
