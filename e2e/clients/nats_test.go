//go:build clients

package clients

import (
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// startDebianNATS runs the distribution's server, which is 2.9.10 on Debian 12.
func startDebianNATS(t *testing.T) *testbroker.NATSServer {
	t.Helper()
	address := testbroker.FreeAddr(t)
	host, port, _ := net.SplitHostPort(address)
	cmd := exec.CommandContext(t.Context(), "/usr/sbin/nats-server", "--jetstream", "--addr", host, "--port", port, "--store_dir", t.TempDir())
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; `make e2e-clients` installs it", err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	testbroker.Await(t, func() error {
		conn, err := nats.Connect(address)
		if err == nil {
			t.Log("nats-server", conn.ConnectedServerVersion())
			conn.Close()
		}
		return err
	})
	return &testbroker.NATSServer{URL: "nats://" + address}
}

func TestNATSClientsGetRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	natsgo := filepath.Join(t.TempDir(), "natsgo")
	if output, err := exec.Command("go", "build", "-tags=clients", "-o", natsgo, "./apps/natsgo").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	servers := map[string]func(*testing.T) *testbroker.NATSServer{
		"embedded": func(t *testing.T) *testbroker.NATSServer { return testbroker.StartNATS(t, nil) },
		"debian":   startDebianNATS,
	}
	for name, command := range map[string][]string{
		"go-jetstream": {natsgo, "jetstream"},
		"go-legacy":    {natsgo, "legacy"},
		"node-consume": {"node", "nats_app.js", "consume"},
		"node-fetch":   {"node", "nats_app.js", "fetch"},
		"node-next":    {"node", "nats_app.js", "next"},
	} {
		for server, start := range servers {
			t.Run(name+"/"+server, func(t *testing.T) {
				t.Parallel()
				q := start(t).NewQueue(t)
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
