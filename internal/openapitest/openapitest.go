// Package openapitest holds a server to its OpenAPI file.
package openapitest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
)

// Spec is a valid OpenAPI file. It is safe for concurrent use.
type Spec struct {
	router routers.Router

	mu     sync.Mutex
	unseen map[string]bool
}

// Load reads the file. Its servers are ignored, as tests choose their own.
func Load(t testing.TB, path string) *Spec {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromFile(path)
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	doc.Servers = nil
	s := &Spec{unseen: map[string]bool{}}
	if s.router, err = legacy.NewRouter(doc); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	for path, item := range doc.Paths.Map() {
		for method, operation := range item.Operations() {
			for status := range operation.Responses.Map() {
				s.unseen[method+" "+path+" "+status] = true
			}
		}
	}
	return s
}

// Unseen lists the file's responses that no client has had, as "METHOD path status".
func (s *Spec) Unseen() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.unseen))
}

// Client returns a client that fails the test if a response is not as the file
// describes it, or if the server accepts a request that the file does not allow.
func (s *Spec) Client(t testing.TB) *http.Client {
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: checker{spec: s, t: t, next: transport}}
}

type checker struct {
	spec *Spec
	t    testing.TB
	next http.RoundTripper
}

func (c checker) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	if err := c.spec.check(request, response, body); err != nil {
		c.t.Errorf("%s %s answered %d: %.1000v", request.Method, request.URL.RequestURI(), response.StatusCode, err.Error())
	}
	return response, nil
}

func (s *Spec) check(sent *http.Request, response *http.Response, body []byte) (err error) {
	ctx, refused := sent.Context(), response.StatusCode >= 400 && response.StatusCode < 500
	request := sent.Clone(ctx)
	// The router would split a parameter at an escaped slash.
	request.URL.Path = request.URL.EscapedPath()
	if sent.GetBody != nil {
		if request.Body, err = sent.GetBody(); err != nil {
			return err
		}
	}
	route, parameters, err := s.router.FindRoute(request)
	if err != nil {
		if refused {
			return nil
		}
		return fmt.Errorf("the file has no such operation: %w", err)
	}
	s.mu.Lock()
	delete(s.unseen, fmt.Sprint(route.Method, " ", route.Path, " ", response.StatusCode))
	s.mu.Unlock()

	options := &openapi3filter.Options{
		IncludeResponseStatus: true, SkipSettingDefaults: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc,
	}
	input := &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route, Options: options}
	if !refused {
		if err := openapi3filter.ValidateRequest(ctx, input); err != nil {
			return fmt.Errorf("the file does not allow the request: %w", err)
		}
	}
	return openapi3filter.ValidateResponse(ctx, &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Options: options,
		Status: response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(body)),
	})
}
