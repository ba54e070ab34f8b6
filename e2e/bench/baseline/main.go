//go:build bench

// Command baseline is the least that a sidecar can do, for the benchmark to
// measure antidote against.
//
//	baseline relay LISTEN BROKER                      copies bytes both ways
//	baseline bridge URL QUEUE APP PREFETCH WORKERS    consumes, posts and acks
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "relay":
		relay(args[1], args[2])
	case len(args) == 6 && args[0] == "bridge":
		bridge(args[1], args[2], args[3], must(strconv.Atoi(args[4])), must(strconv.Atoi(args[5])))
	default:
		log.Fatal("usage: baseline relay LISTEN BROKER | bridge URL QUEUE APP PREFETCH WORKERS")
	}
}

func relay(listen, broker string) {
	listener := must(net.Listen("tcp", listen))
	fmt.Println("listening")
	for {
		app, upstream := must(listener.Accept()), must(net.Dial("tcp", broker))
		for _, ends := range [][2]net.Conn{{app, upstream}, {upstream, app}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			}()
		}
	}
}

func bridge(url, queue, app string, prefetch, workers int) {
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers, DisableCompression: true}}
	post := func(body []byte) (ok bool) {
		response, err := client.Post(app, "application/octet-stream", bytes.NewReader(body))
		if err != nil {
			return false
		}
		defer response.Body.Close()
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode == http.StatusOK
	}

	if strings.HasPrefix(url, "amqp") {
		channel := must(must(amqp.Dial(url)).Channel())
		must(0, channel.Qos(prefetch, 0, false))
		work(workers, must(channel.Consume(queue, "", false, false, false, false, nil)), func(d amqp.Delivery) {
			if post(d.Body) {
				_ = d.Ack(false)
			}
		})
	}
	stream, name, _ := strings.Cut(queue, ".")
	consumer := must(must(jetstream.New(must(nats.Connect(url)))).Consumer(context.Background(), stream, name))
	messages := make(chan jetstream.Msg, workers)
	must(consumer.Consume(func(m jetstream.Msg) { messages <- m }, jetstream.PullMaxMessages(prefetch)))
	work(workers, messages, func(m jetstream.Msg) {
		if post(m.Data()) {
			_ = m.Ack()
		}
	})
}

// work never returns.
func work[M any](workers int, messages <-chan M, handle func(M)) {
	for range workers {
		go func() {
			for m := range messages {
				handle(m)
			}
		}()
	}
	select {}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
