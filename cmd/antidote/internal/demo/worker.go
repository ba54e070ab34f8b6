package demo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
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
	fmt.Fprintln(os.Stderr, http.ListenAndServe(address, &worker{appURL: appURL}))
	os.Exit(1)
}

type worker struct {
	appURL string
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
	status, reply := k.bill(r.Header, body)
	w.Header().Set("Content-Length", fmt.Sprint(len(reply)))
	w.WriteHeader(status)
	_, _ = w.Write(reply)
	_ = http.NewResponseController(w).Flush()
}

func (k *worker) bill(header http.Header, body []byte) (status int, reply []byte) {
	request, err := http.NewRequest(http.MethodPost, k.appURL, bytes.NewReader(body))
	if err != nil {
		return http.StatusBadGateway, nil
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return http.StatusBadGateway, nil
	}
	defer response.Body.Close()
	reply, _ = io.ReadAll(response.Body)
	return response.StatusCode, reply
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
