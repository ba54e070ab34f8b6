package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
)

// The app's front is a process of its own, so that an order can kill it. It
// prints the invoice, and leaves the billing to the app in the demo's process.

const (
	// workerVariable holds the address to serve and the app's URL.
	workerVariable = "DEMO_INVOICE_WORKER"
	pageTime       = 100 * time.Millisecond
	// maxPages is how many fit in the worker's memory.
	maxPages     = 1000
	restartPause = 400 * time.Millisecond
)

// The worker is this executable started again, whichever program or test that is.
func init() {
	address, appURL, isWorker := strings.Cut(os.Getenv(workerVariable), " ")
	if !isWorker {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	app := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: strings.TrimPrefix(appURL, "http://")})
	app.ErrorLog = log.New(io.Discard, "", 0)
	fmt.Fprintln(os.Stderr, http.ListenAndServe(address, &worker{app: app}))
	os.Exit(1)
}

type worker struct {
	app *httputil.ReverseProxy
	// billing keeps the worker from dying between an order's bill and its reply.
	billing sync.RWMutex
}

func (k *worker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var o order
	_ = json.Unmarshal(body, &o) // the app says what is wrong with it
	if o.Pages > maxPages {
		k.runOutOfMemory()
	}
	time.Sleep(time.Duration(o.Pages) * pageTime)

	k.billing.RLock()
	defer k.billing.RUnlock()
	r.Body = io.NopCloser(bytes.NewReader(body))
	k.app.ServeHTTP(w, r)
	_ = http.NewResponseController(w).Flush()
}

// runOutOfMemory ends the process as the kernel would, without using any.
func (k *worker) runOutOfMemory() {
	time.Sleep(pageTime)
	k.billing.Lock()
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Kill()
	}
	select {}
}

// supervisor starts the worker again whenever it ends, as Kubernetes would.
type supervisor struct {
	mu     sync.Mutex
	deaths []string
}

func (s *supervisor) run(ctx context.Context, address, appURL string) {
	for ctx.Err() == nil {
		death := runWorker(ctx, address, appURL)
		s.mu.Lock()
		s.deaths = append(s.deaths, death)
		s.mu.Unlock()
		wait.Sleep(ctx, restartPause)
	}
}

// runWorker returns how the process ended.
func runWorker(ctx context.Context, address, appURL string) string {
	self, err := os.Executable()
	if err != nil {
		return err.Error()
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"="+address+" "+appURL), os.Stderr
	// The pipe closes with this process, however that ends.
	if _, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err.Error()
	}
	_ = cmd.Wait()
	return fmt.Sprintf("process %d, %s", cmd.Process.Pid, cmd.ProcessState)
}

func (s *supervisor) died() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deaths
}
