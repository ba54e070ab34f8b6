//go:build bench

// Package bench is `make bench`: antidote beside baselines and peers, as real
// processes on real brokers. Each test is one part, and prints its table in
// Markdown. A part fails if it cannot measure, never for being slow.
// It reads /proc, so it needs Linux.
package bench

import (
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var (
	ownPath   = flag.String("antidote", "", "the `path` of a build to measure in place of this tree's")
	against   = flag.String("against", "", "a `commit`, or the absolute path of a build, for the Against part to compare with")
	daprPath  = flag.String("dapr", "", "the `path` of daprd, to measure it too")
	bentoPath = flag.String("bento", "", "the `path` of bento, to measure it too")
	chartPath = flag.String("chart", "", "the `file` in which the Push part draws its chart")
	rounds    = flag.Int("rounds", 5, "how often each rate is measured")

	natsServer = program("github.com/nats-io/nats-server/v2")
	baseline   = program("github.com/antidote-mq/antidote/e2e/bench/baseline")

	// bothBrokers are the kinds of queue that every part covers.
	bothBrokers = []testbroker.Kind{testbroker.Classic, testbroker.JetStream}
)

func TestMain(m *testing.M) { rig.Main(m) }

// program returns a way to start a main package, which it builds once.
func program(pkg string) func(t *testing.T, args ...string) *rig.Process {
	build := sync.OnceValues(func() (string, error) { return rig.Build(pkg, filepath.Base(pkg), "-tags=bench") })
	return func(t *testing.T, args ...string) *rig.Process {
		path, err := build()
		must(t, err)
		return rig.Command{Program: path, Args: args}.Start(t)
	}
}

// newQueue makes a queue with its broker's defaults. A NATS server is a process
// of its own, or it would share a scheduler and a heap with the app.
func newQueue(t *testing.T, kind testbroker.Kind) *testbroker.Queue {
	if kind != testbroker.JetStream {
		return testbroker.NewQueue(t, kind)
	}
	server, _ := startNATS(t)
	return withDefaults(t, server.NewQueue(t))
}

func startNATS(t *testing.T) (*testbroker.NATSServer, *rig.Process) {
	address := testbroker.FreeAddr(t)
	host, port, _ := net.SplitHostPort(address)
	process := natsServer(t, "--addr", host, "--port", port, "--jetstream", "--store_dir", t.TempDir())
	process.AwaitLog("Server is ready")
	return &testbroker.NATSServer{URL: "nats://" + address}, process
}

// withDefaults undoes the short ack wait that tests have.
func withDefaults(t *testing.T, q *testbroker.Queue) *testbroker.Queue {
	if q.Kind == testbroker.JetStream {
		js := q.JetStream(t)
		defer js.Conn().Close()
		_, err := js.UpdateConsumer(t.Context(), q.Stream, jetstream.ConsumerConfig{Durable: q.Consumer})
		must(t, err)
	}
	return q
}

// cpuTime is how long a process has run so far, in the kernel too.
func cpuTime(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		var nanoseconds int64
		stat, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(stat), &nanoseconds)
		total += time.Duration(nanoseconds)
	}
	return total
}

func peakMiB(p *rig.Process) float64 { return float64(p.PeakMemory()) / (1 << 20) }

// ownMiB leaves out the pages of the program's file, which all its processes on a machine share.
func ownMiB(p *rig.Process) float64 {
	var kiB float64
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB / (1 << 10)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
