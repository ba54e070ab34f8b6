package rig

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Push is the door of an app that serves HTTP.
var Push = &Door{
	Name: "push", Kinds: testbroker.Kinds, Errors: true, Delays: true,
	Configure: func(c *Config, w Wiring) {
		for i := range c.Queues {
			c.Queues[i].Push = Keys{"url": "http://" + w.Addr + "/", "concurrency": w.Concurrency}
		}
	},
	Serve: func(ctx context.Context, w Wiring, handle Handler) error {
		server := &http.Server{Addr: w.Addr, Handler: pushApp(handle)}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		return server.ListenAndServe()
	},
}

func pushApp(handle Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		reply := handle(pushedMessage(request.Header, body))
		switch {
		case reply.Outcome == Success:
		case reply.Outcome == Poison:
			if reply.End > 0 {
				w.Header().Set("Antidote-End-Conversation", strconv.Itoa(reply.End))
			}
			w.WriteHeader(http.StatusUnprocessableEntity)
		case reply.Delay > 0:
			w.Header().Set("Retry-After", strconv.Itoa(int(reply.Delay.Seconds())))
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.WriteString(w, reply.Error)
	}
}

// pushedMessage reads a call. What is malformed reads as zero, which no test expects.
func pushedMessage(h http.Header, body []byte) Message {
	text := func(name string) string {
		value, _ := url.PathUnescape(h.Get(name))
		return value
	}
	m := Message{
		Queue: text("Antidote-Queue"), ID: text("Antidote-Message-Id"), Subject: text("Antidote-Subject"),
		ContentType: text("Content-Type"), Last: text("Antidote-Last-Attempt") == "true",
		Headers: map[string]string{}, Body: body, TraceParent: h.Get("Traceparent"), TraceState: h.Get("Tracestate"),
	}
	m.Attempt, _ = strconv.Atoi(text("Antidote-Attempt"))
	m.Cycle, _ = strconv.Atoi(text("Antidote-Cycle"))
	for name := range h {
		if own, ok := strings.CutPrefix(name, "Antidote-Header-"); ok {
			m.Headers[strings.ToLower(own)] = text(name)
		}
	}
	return m
}
