//go:build clients

// Command natsgo is an ordinary nats.go consumer, on the API that its argument names.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func main() {
	conn, err := nats.Connect(os.Getenv("BROKER_URL"), nats.Timeout(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	stream, consumer, _ := strings.Cut(os.Getenv("QUEUE"), ".")
	run := map[string]func(*nats.Conn, string, string) error{"jetstream": consume, "legacy": fetch}[os.Args[1]]
	log.Fatal(run(conn, stream, consumer))
}

func announce(body []byte, header nats.Header) (name string) {
	fmt.Println(string(body), cmp.Or(header.Get("Antidote-Attempt"), "1"))
	return string(body)
}

func consume(conn *nats.Conn, stream, name string) error {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		return err
	}
	consumer, err := js.Consumer(context.Background(), stream, name)
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	for err == nil {
		var m jetstream.Msg
		if m, err = messages.Next(); err != nil {
			break
		}
		switch announce(m.Data(), m.Headers()) {
		case "bad":
			err = m.Nak()
		case "busy":
			err = m.NakWithDelay(100 * time.Millisecond)
		case "poison":
			err = m.TermWithReason("no such customer")
		default:
			err = m.DoubleAck(context.Background())
		}
	}
	return err
}

func fetch(conn *nats.Conn, stream, name string) error {
	js, err := conn.JetStream(nats.MaxWait(time.Minute))
	if err != nil {
		return err
	}
	sub, err := js.PullSubscribe("", name, nats.Bind(stream, name))
	for err == nil || errors.Is(err, nats.ErrTimeout) {
		var batch []*nats.Msg
		batch, err = sub.Fetch(10, nats.MaxWait(time.Second))
		for _, m := range batch {
			switch announce(m.Data, m.Header) {
			case "bad":
				err = m.Nak()
			case "busy":
				err = m.NakWithDelay(100 * time.Millisecond)
			case "poison":
				err = m.Term()
			default:
				err = m.AckSync()
			}
		}
	}
	return err
}
