package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/openapitest"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const adminSpec = "../docs/console.openapi.yaml"

// admin calls a console's API, and holds it to the OpenAPI file.
type admin struct {
	rig.Console
	t      *testing.T
	spec   *openapitest.Spec
	client *http.Client
	header http.Header
	queue  string // the path of the rig's queue
}

func startAdmin(t *testing.T, r *rig.Rig, flags ...string) *admin {
	t.Helper()
	spec := openapitest.Load(t, adminSpec)
	return &admin{
		Console: r.StartConsole(flags...), t: t, spec: spec, client: spec.Client(t),
		header: http.Header{"Content-Type": {"application/json"}}, queue: "/api/v1/queues/" + url.PathEscape(r.Queue.Name),
	}
}

// with returns a caller that sends one more header.
func (a admin) with(name, value string) *admin {
	a.header = a.header.Clone()
	a.header.Set(name, value)
	return &a
}

func (a *admin) try(method, path, body string) (status int, header http.Header, text string) {
	a.t.Helper()
	request, err := http.NewRequestWithContext(a.t.Context(), method, a.URL+path, strings.NewReader(body))
	must(a.t, err)
	request.Header, request.Host = a.header.Clone(), a.header.Get("Host")
	client := a.client
	if !strings.HasPrefix(path, "/api/") {
		client = http.DefaultClient
	}
	response, err := client.Do(request)
	must(a.t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	must(a.t, err)
	return response.StatusCode, response.Header, strings.TrimSpace(string(content))
}

// call checks the status, and returns the answer.
func (a *admin) call(want int, method, path, body string) string {
	a.t.Helper()
	status, _, text := a.try(method, path, body)
	if status != want {
		a.t.Fatalf("%s %s answered %d %.300s, want %d", method, path, status, text, want)
	}
	return text
}

func (a *admin) get(path string) string {
	a.t.Helper()
	return a.call(http.StatusOK, http.MethodGet, path, "")
}

func (a *admin) post(path, body string) string {
	a.t.Helper()
	return a.call(http.StatusOK, http.MethodPost, path, body)
}

// await asks until the answer has all the parts, and returns it.
func (a *admin) await(path string, parts ...string) (text string) {
	a.t.Helper()
	testbroker.Await(a.t, func() error {
		_, _, text = a.try(http.MethodGet, path, "")
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%s lacks %s: %.1000s", path, part, text)
			}
		}
		return nil
	})
	return text
}

// adminJob is what the tests read of a job.
type adminJob struct {
	ID, State     string
	Matched, Done int
}

func (j adminJob) path() string { return "/api/v1/jobs/" + j.ID }

func (a *admin) plan(request string) adminJob {
	a.t.Helper()
	return fromJSON[adminJob](a.t, a.post(a.queue+"/jobs", request))
}

// finish starts a job, and waits until it is done.
func (a *admin) finish(j adminJob) adminJob {
	a.t.Helper()
	a.post(j.path()+"/start", "{}")
	return fromJSON[adminJob](a.t, a.await(j.path(), `"state":"done"`))
}

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

// everyOperation calls f for each operation of the OpenAPI file, on the rig's queue.
func (a *admin) everyOperation(f func(method, path string)) {
	fill := strings.NewReplacer("/api/v1/queues/{queue}", a.queue, "{id}", "none", "{job}", "none")
	for _, response := range openapitest.Load(a.t, adminSpec).Unseen() {
		if words := strings.Fields(response); words[2] == "200" {
			f(words[0], fill.Replace(words[1]))
		}
	}
}
