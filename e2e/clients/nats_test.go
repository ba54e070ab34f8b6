//go:build clients

package clients

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestNATSClientsGetRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	natsgo := filepath.Join(t.TempDir(), "natsgo")
	if output, err := exec.Command("go", "build", "-tags=clients", "-o", natsgo, "./apps/natsgo").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	oldest, err := exec.Command("../../scripts/find-nats", "2.10.27").Output()
	if err != nil {
		t.Fatalf("finding the oldest NATS: %v", err)
	}
	servers := map[string]string{"embedded": testbroker.Embedded, "oldest": strings.TrimSpace(string(oldest))}
	for name, command := range map[string][]string{
		"go-jetstream": {natsgo, "jetstream"},
		"go-legacy":    {natsgo, "legacy"},
		"node-consume": {"node", "nats_app.js", "consume"},
		"node-fetch":   {"node", "nats_app.js", "fetch"},
		"node-next":    {"node", "nats_app.js", "next"},
	} {
		for server, program := range servers {
			t.Run(name+"/"+server, func(t *testing.T) {
				t.Parallel()
				q := testbroker.StartNATSProgram(t, program).NewQueue(t)
				// These apps never say that they are at work, and the machine may be busy.
				patient := jetstream.ConsumerConfig{Durable: q.Consumer, AckWait: testbroker.Patience}
				if _, err := q.JetStream(t).UpdateConsumer(t.Context(), q.Stream, patient); err != nil {
					t.Fatal(err)
				}
				q.Publish(t, named("bad", "good", "busy", "poison")...)
				r := rig.New(t, rig.NATS, q)
				r.Set("--queue=ORDERS_*.billing-*")
				pod := startListener(r, fourAttempts...)
				r.Set("--listen=" + pod.Wiring.Addr) // commands check the glob against it
				app := startApp(t, pod, q.Name, command...)
				app.awaitAttempts(map[string][]int{"bad": {1, 2, 3, 4}, "busy": {1, 2, 3, 4}, "good": {1}, "poison": {1}})
				r.AwaitCounts(rig.Counts{Dead: 3})
				expectDead(t, r, map[string]int{"exhausted": 2, "rejected": 1})
			})
		}
	}
}
