//go:build bench

package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// These apps do nothing but call their handler. The rig's record every message,
// and would be the slowest thing in a run.

// handler reports whether a message succeeded. It must not keep the body.
type handler func(body []byte) (ok bool)

// consume is an app with its own client, which settles messages one by one.
func (s setup) consume(t *testing.T, url string) {
	if s.queue.Kind == testbroker.JetStream {
		s.consumeNATS(t, url)
	} else {
		s.consumeAMQP(t, url)
	}
}

func (s setup) consumeAMQP(t *testing.T, url string) {
	conn, err := amqp.Dial(url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	must(t, err)
	must(t, channel.Qos(s.prefetch, 0, false))
	deliveries, err := channel.Consume(s.queue.Name, "", false, false, false, false, nil)
	must(t, err)
	go func() {
		for d := range deliveries {
			if s.handle(d.Body) {
				_ = d.Ack(false)
			} else {
				_ = d.Nack(false, true)
			}
		}
	}()
}

func (s setup) consumeNATS(t *testing.T, url string) {
	conn, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	consumer, err := js.Consumer(t.Context(), s.queue.Stream, s.queue.Consumer)
	must(t, err)
	_, err = consumer.Consume(func(m jetstream.Msg) {
		if s.handle(m.Data()) {
			_ = m.Ack()
		} else {
			_ = m.Nak()
		}
	}, jetstream.PullMaxMessages(s.prefetch))
	must(t, err)
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// serve is an app on net/http. It takes messages at /orders.
func (s setup) serve(t *testing.T, address string) {
	listener, err := net.Listen("tcp", address)
	must(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/orders" {
			http.NotFound(w, r)
			return
		}
		body := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(body)
		body.Reset()
		if _, err := body.ReadFrom(r.Body); err != nil || !s.handle(body.Bytes()) {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

// pull is an app whose workers together hold as many messages as the others prefetch.
func (s setup) pull(t *testing.T, address string) {
	const workers = 2
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for range workers {
		running.Go(func() {
			if err := s.pullBatches(t.Context(), "http://"+address+"/v1/", s.prefetch/workers); t.Context().Err() == nil {
				t.Error(err)
			}
		})
	}
}

func (s setup) pullBatches(ctx context.Context, api string, batch int) error {
	for {
		var answer struct {
			Messages []struct {
				Lease string `json:"lease"`
				Body  []byte `json:"body_base64"`
			} `json:"messages"`
		}
		text, err := post(ctx, fmt.Sprintf("%squeues/%s/receive?max=%d&wait=20s", api, s.queue.Name, batch), nil)
		if err := errors.Join(err, json.Unmarshal(text, &answer)); err != nil {
			return err
		}
		verbs := map[string][]string{}
		for _, m := range answer.Messages {
			verb := "ack"
			if !s.handle(m.Body) {
				verb = "retry"
			}
			verbs[verb] = append(verbs[verb], m.Lease)
		}
		for verb, leases := range verbs {
			list, _ := json.Marshal(map[string][]string{"leases": leases})
			if _, err := post(ctx, api+"leases/"+verb, list); err != nil {
				return err
			}
		}
	}
}

func post(ctx context.Context, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	text := make([]byte, response.ContentLength)
	_, err = io.ReadFull(response.Body, text)
	return text, err
}
