package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// BenchmarkHTTPDoors empties a backlog of 1 KiB messages into an app that does
// nothing: by push with its defaults, and by one worker that pulls 100 at a time.
func BenchmarkHTTPDoors(b *testing.B) {
	for _, kind := range testbroker.Kinds {
		b.Run(string(kind)+"/push", func(b *testing.B) { emptyBacklog(b, rig.Push, kind, servePush) })
		b.Run(string(kind)+"/pull", func(b *testing.B) { emptyBacklog(b, rig.Pull, kind, pullBatches) })
	}
}

// emptyBacklog times an app, which reports how many messages it has handled
// until it has had b.N, from its first report.
func emptyBacklog(b *testing.B, door *rig.Door, kind testbroker.Kind, app func(*testing.B, rig.Wiring, func(int) bool)) {
	r := rig.New(b, door, testbroker.NewQueue(b, kind))
	orders := rig.Orders("order", b.N)
	for i := range orders {
		orders[i].Body = make([]byte, 1024)
	}
	r.Queue.Publish(b, orders...)
	pod := r.NewPod()
	pod.StartSidecar()
	pod.Sidecar.AwaitLog("guarding the queue")

	var first sync.Once
	var handled atomic.Int64
	app(b, pod.Wiring, func(n int) (done bool) {
		first.Do(b.ResetTimer)
		return handled.Add(int64(n)) == int64(b.N)
	})
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

func servePush(b *testing.B, w rig.Wiring, handled func(int) bool) {
	done := make(chan struct{})
	listener, err := net.Listen("tcp", w.Addr)
	if err != nil {
		b.Fatal(err)
	}
	server := httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil && handled(1) {
			close(done)
		}
	})}}
	server.Start()
	b.Cleanup(server.Close)
	<-done
}

func pullBatches(b *testing.B, w rig.Wiring, handled func(int) bool) {
	post := func(path, body string) (answer struct{ Messages []rig.Leased }) {
		response, err := http.Post("http://"+w.HTTP+"/v1/"+path, "application/json", strings.NewReader(body))
		if err != nil {
			b.Fatal(err)
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK || json.Unmarshal(text, &answer) != nil {
			b.Fatalf("%s answered %d %.200s (%v)", path, response.StatusCode, text, err)
		}
		return answer
	}
	for done := false; !done; {
		messages := post("queues/"+w.Queues[0]+"/receive?max=100&wait=1m", "").Messages
		done = handled(len(messages))
		post("leases/ack", listOf(messages...))
	}
}
