package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Pull is the door of an app that calls HTTP.
var Pull = &Door{
	Name: "pull", Kinds: testbroker.Kinds, Errors: true, Delays: true,
	Configure: func(*Config, Wiring) {},
	Serve: func(ctx context.Context, w Wiring, handle Handler) error {
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * w.Concurrency * len(w.Queues)}}
		defer client.CloseIdleConnections()
		failures := make(chan error, w.Concurrency*len(w.Queues))
		for _, queue := range w.Queues {
			worker := puller{client: client, wiring: w, queue: queue, handle: handle}
			// Each worker finds the sidecar again by itself, while others may be busy.
			for range w.Concurrency {
				go func() { failures <- keepRunning(ctx, func() error { return worker.work(ctx) }) }()
			}
		}
		return <-failures
	},
}

// PullLease is short, as only its passing tells the sidecar that an app has died.
const PullLease = 4 * time.Second

// puller is a worker that takes one message at a time.
type puller struct {
	client *http.Client
	wiring Wiring
	queue  string
	handle Handler
}

// Leased is a message in the pull door's answer.
type Leased struct {
	Lease       string         `json:"lease"`
	MessageID   string         `json:"message_id"`
	Subject     string         `json:"subject"`
	Attempt     int            `json:"attempt"`
	Cycle       int            `json:"cycle"`
	LastAttempt bool           `json:"last_attempt"`
	ContentType string         `json:"content_type"`
	TraceParent string         `json:"traceparent"`
	TraceState  string         `json:"tracestate"`
	Headers     map[string]any `json:"headers"`
	Body        []byte         `json:"body_base64"`
}

func (p puller) work(ctx context.Context) error {
	lease := PullLease
	if p.wiring.Silent {
		lease = testbroker.AckWait
	}
	for {
		text, err := p.post(ctx, fmt.Sprintf("queues/%s/receive?wait=20s&lease=%s", url.PathEscape(p.queue), lease), nil)
		if err != nil {
			return err
		}
		var answer struct{ Messages []Leased }
		if err := json.Unmarshal(text, &answer); err != nil {
			return err
		}
		for _, m := range answer.Messages {
			if err := p.process(ctx, m); err != nil {
				return err
			}
		}
	}
}

func (p puller) process(ctx context.Context, m Leased) error {
	lease := "leases/" + m.Lease
	replied := make(chan Reply, 1)
	go func() { replied <- p.handle(m.seenBy(p.queue)) }()
	for {
		select {
		case reply := <-replied:
			verb := map[Outcome]string{Success: "/ack", Failure: "/retry", Poison: "/dead-letter"}[reply.Outcome]
			body := map[string]any{"error": reply.Error}
			if reply.End > 0 {
				verb, body["code"] = "/end-conversation", reply.End
			}
			if reply.Delay > 0 {
				body["delay"] = reply.Delay.String()
			}
			text, _ := json.Marshal(body)
			_, err := p.post(ctx, lease+verb, text)
			return err
		case <-p.wiring.heartbeat(PullLease):
			// The worker stays busy, whatever has become of the lease.
			_, _ = p.post(ctx, lease+"/extend", nil)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (p puller) post(ctx context.Context, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.wiring.HTTP+"/v1/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s: %s", path, text)
	}
	return text, err
}

func (m Leased) seenBy(queue string) Message {
	seen := Message{
		Queue: queue, ID: m.MessageID, Subject: m.Subject, ContentType: m.ContentType,
		Attempt: m.Attempt, Cycle: m.Cycle, Last: m.LastAttempt, Headers: map[string]string{}, Body: m.Body,
		TraceParent: m.TraceParent, TraceState: m.TraceState,
	}
	for name, value := range m.Headers {
		if !strings.HasPrefix(name, "Antidote-") {
			seen.Headers[strings.ToLower(name)] = fmt.Sprint(value)
		}
	}
	return seen
}
