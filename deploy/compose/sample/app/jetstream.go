package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// consumeJetStream returns when the connection or ctx ends.
func consumeJetStream(ctx context.Context, url string) error {
	conn, err := nats.Connect(url, nats.NoReconnect())
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	if err != nil {
		return err
	}
	consumer, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: "billing"})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(10))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for {
		m, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		attempt, _ := strconv.Atoi(m.Headers().Get("Antidote-Attempt"))
		switch failure := handle(m.Headers().Get(jetstream.MsgIDHeader), attempt, m.Data()); {
		case failure == nil:
			err = m.Ack()
		case errors.Is(failure, errPoison):
			err = m.Term()
		default:
			err = m.Nak() // deliver it again; without antidote, at once and for ever
		}
		if err != nil {
			return err
		}
	}
}
