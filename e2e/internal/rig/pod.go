package rig

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Pod is one replica: a sidecar and its app. Each can be stopped and started
// again, on the same addresses.
type Pod struct {
	Wiring  Wiring
	Sidecar *Process // the latest to be started
	StopApp func()   // hangs up, and returns when the app has ended

	rig   *Rig
	child atomic.Pointer[os.Process]
}

// Start starts a pod, and returns when its sidecar is ready.
func (r *Rig) Start(handle Handler) *Pod {
	r.t.Helper()
	p := r.NewPod()
	p.StartApp(handle)
	p.StartSidecar()
	p.AwaitHTTP("/readyz", http.StatusOK)
	return p
}

// NewPod returns a pod in which nothing runs yet.
func (r *Rig) NewPod() *Pod {
	r.t.Helper()
	p := &Pod{rig: r, Wiring: Wiring{
		Door: r.Door.Name, Addr: testbroker.FreeAddr(r.t), HTTP: testbroker.FreeAddr(r.t),
		BrokerURL: r.Config.Broker.URL, Concurrency: r.Concurrency,
	}}
	for _, queue := range r.Config.Queues {
		p.Wiring.Queues = append(p.Wiring.Queues, queue.Name)
	}
	r.pods = append(r.pods, p)
	return p
}

// StartSidecar starts `antidote run`, and does not wait for it.
func (p *Pod) StartSidecar() {
	r := p.rig
	r.t.Helper()
	config := r.Config
	config.HTTP, config.Queues = p.Wiring.HTTP, slices.Clone(config.Queues)
	r.Door.Configure(&config, p.Wiring)
	p.Sidecar = Command{Args: r.arguments(config, "run"), Env: r.Env, Race: r.Race, Program: r.Program}.Start(r.t)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sidecars = append(r.sidecars, p.Sidecar)
}

// running counts the pods' sidecars that have not ended.
func (r *Rig) running() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sidecars = slices.DeleteFunc(r.sidecars, func(p *Process) bool { return !p.Running() })
	return len(r.sidecars)
}

// StartApp runs the app in the test's own process.
func (p *Pod) StartApp(handle Handler) {
	p.runApp(func(ctx context.Context) error { return p.rig.Door.Serve(ctx, p.Wiring, p.recording(handle)) })
}

func (p *Pod) runApp(run func(context.Context) error) {
	t := p.rig.t
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	var last error
	go func() {
		defer close(ended)
		last = keepRunning(ctx, func() error { return run(ctx) })
	}()
	p.StopApp = func() {
		cancel()
		<-ended
	}
	t.Cleanup(func() {
		if <-ended; t.Failed() && last != nil {
			t.Logf("the app's last error: %v", last)
		}
	})
}

// Stop ends the pod as Kubernetes does: both get SIGTERM, and the sidecar must exit cleanly.
func (p *Pod) Stop() {
	p.rig.t.Helper()
	p.Sidecar.Terminate()
	if p.StopApp != nil {
		p.StopApp()
	}
	p.Sidecar.AwaitCleanExit()
}

// Get fetches a page, and returns its status and text.
func Get(url string) (int, string, error) {
	client := http.Client{Timeout: testbroker.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// get fails the test at once if the sidecar has ended.
func (p *Pod) get(path string) (int, string, error) {
	p.rig.t.Helper()
	if !p.Sidecar.Running() {
		p.rig.t.Fatal("the sidecar has exited")
	}
	return Get("http://" + p.Wiring.HTTP + path)
}

// AwaitHTTP waits until the sidecar answers a path with the status.
func (p *Pod) AwaitHTTP(path string, want int) {
	p.rig.t.Helper()
	testbroker.Await(p.rig.t, func() error {
		status, _, err := p.get(path)
		if err == nil && status != want {
			return fmt.Errorf("%s answers %d, want %d", path, status, want)
		}
		return err
	})
}

// Metric returns the value of the series of that name which has the labels,
// each given as name=value.
func (p *Pod) Metric(name string, labels ...string) (float64, error) {
	p.rig.t.Helper()
	_, page, err := p.get("/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		words := strings.FieldsFunc(strings.ReplaceAll(series, `"`, ""), func(c rune) bool { return strings.ContainsRune("{,}", c) })
		lacks := func(word string) bool { return !slices.Contains(words, word) }
		if !lacks(name) && !slices.ContainsFunc(labels, lacks) {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, fmt.Errorf("there is no metric %s%s", name, labels)
}

// AwaitMetric waits until a series has the value.
func (p *Pod) AwaitMetric(want int, name string, labels ...string) {
	p.rig.t.Helper()
	testbroker.Await(p.rig.t, func() error {
		got, err := p.Metric(name, labels...)
		if err == nil && got != float64(want) {
			return fmt.Errorf("%s%s is %v, want %d", name, labels, got, want)
		}
		return err
	})
}

// AwaitState waits until this replica has the rig's queue in the state.
func (p *Pod) AwaitState(state string) {
	p.rig.t.Helper()
	p.AwaitMetric(1, "antidote_queue_state", "queue="+p.rig.Queue.Name, "state="+state)
}
