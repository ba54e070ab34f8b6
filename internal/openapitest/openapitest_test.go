package openapitest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/internal/openapitest"
)

const file = `
openapi: 3.0.3
info: {title: Counter, version: "1"}
paths:
  /count:
    post:
      requestBody:
        content: {application/json: {schema: {type: integer}}}
      responses:
        "200":
          description: The count.
          content: {application/json: {schema: {type: integer}}}
        "400": {description: Not a number.}
`

// recorder keeps the failures of a test that is meant to fail.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

func TestClientFailsTheTestWhenServerAndFileDiffer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "openapi.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	const ok, bad = "POST /count 200", "POST /count 400"
	for _, c := range []struct {
		name, path, request string
		status              int
		response, failure   string
		unseen              []string
	}{
		{"agreement", "/count", "1", 200, "2", "", []string{bad}},
		{"a bad request refused", "/count", `"one"`, 400, "", "", []string{ok}},
		{"an unknown path refused", "/other", "1", 404, "", "", []string{ok, bad}},
		{"a bad request accepted", "/count", `"one"`, 200, "2", "does not allow the request", []string{bad}},
		{"an unknown path served", "/other", "1", 200, "2", "no such operation", []string{ok, bad}},
		{"a wrong body", "/count", "1", 200, `"two"`, "doesn't match schema", []string{bad}},
		{"an unknown status", "/count", "1", 409, "", "status is not supported", []string{ok, bad}},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.response)
			}))
			defer server.Close()
			spec, test := openapitest.Load(t, path), &recorder{TB: t}
			response, err := spec.Client(test).Post(server.URL+c.path, "application/json", strings.NewReader(c.request))
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if !strings.Contains(test.failures, c.failure) || c.failure == "" && test.failures != "" {
				t.Errorf("the test failed with %q, want %q", test.failures, c.failure)
			}
			if !slices.Equal(spec.Unseen(), c.unseen) {
				t.Errorf("unseen: %q, want %q", spec.Unseen(), c.unseen)
			}
		})
	}
}
