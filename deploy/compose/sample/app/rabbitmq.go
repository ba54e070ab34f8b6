package main

import (
	"context"
	"errors"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// consumeRabbitMQ returns when the connection or ctx ends.
func consumeRabbitMQ(ctx context.Context, url string) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare("orders", true, false, false, false, nil); err != nil {
		return err
	}
	if err := ch.Qos(10, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.ConsumeWithContext(ctx, "orders", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		header, _ := d.Headers["Antidote-Attempt"].(string)
		attempt, _ := strconv.Atoi(header)
		switch failure := handle(d.MessageId, attempt, d.Body); {
		case failure == nil:
			err = d.Ack(false)
		case errors.Is(failure, errPoison):
			err = d.Reject(false)
		default:
			err = d.Reject(true) // requeue; without antidote, at once and for ever
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the consumer has ended")
}
