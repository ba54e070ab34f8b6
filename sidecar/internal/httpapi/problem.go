// Package httpapi holds what antidote's HTTP interfaces have in common: who may
// call them, how they read JSON, and how they report errors.
package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// Problem is an error that the caller is told, in the form of RFC 9457.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// Problemf returns a [Problem]. Its detail should say what would be right.
func Problemf(status int, format string, args ...any) error {
	return &Problem{Title: http.StatusText(status), Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// Handler is an [http.Handler] that returns its error, having written nothing.
// Any error but a [Problem] answers 500, and its text is kept from the caller.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	problem, ok := errors.AsType[*Problem](err)
	if !ok {
		status := http.StatusInternalServerError
		problem = &Problem{Title: http.StatusText(status), Status: status, Detail: "the request could not be carried out"}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // only the caller's going away makes it fail
}

// Routes serves mux, and answers an unknown path or method with a problem.
func Routes(mux *http.ServeMux) http.Handler {
	return Handler(func(w http.ResponseWriter, r *http.Request) error {
		refuse, pattern := mux.Handler(r)
		if pattern != "" {
			mux.ServeHTTP(w, r)
			return nil
		}
		refusal := headersOnly{}
		refuse.ServeHTTP(refusal, r)
		if allowed := refusal.Header().Get("Allow"); allowed != "" {
			w.Header().Set("Allow", allowed)
			return Problemf(http.StatusMethodNotAllowed, "this path takes %s", allowed)
		}
		return Problemf(http.StatusNotFound, "there is nothing at this path")
	})
}

// headersOnly is an [http.ResponseWriter] that keeps only the headers.
type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
func (headersOnly) WriteHeader(int)             {}
