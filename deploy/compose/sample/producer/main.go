// Command producer sends one order for each argument, straight to the broker at
// BROKER_URL. It knows nothing of antidote.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
)

var bodies = map[string]string{
	"good":      `{"kind": "good"}`,
	"flaky":     `{"kind": "flaky"}`,  // fails four times, and then works
	"broken":    `{"kind": "broken"}`, // fails every time
	"killer":    `{"kind": "killer"}`, // takes the app down
	"malformed": `<order/>`,           // the app knows it for poison
}

type order struct {
	id   string
	body []byte
}

func main() {
	var orders []order
	for _, kind := range os.Args[1:] {
		if bodies[kind] == "" {
			log.Fatalf("want good, flaky, broken, killer or malformed, not %q", kind)
		}
		orders = append(orders, order{id: kind + "-" + rand.Text()[:6], body: []byte(bodies[kind])})
	}
	url, send := os.Getenv("BROKER_URL"), sendToRabbitMQ
	if strings.HasPrefix(url, "nats:") {
		send = sendToJetStream
	}
	if err := send(context.Background(), url, orders); err != nil {
		log.Fatal(err)
	}
}

func sendToRabbitMQ(ctx context.Context, url string, orders []order) error {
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
	if err := ch.Confirm(false); err != nil {
		return err
	}
	for _, o := range orders {
		message := amqp.Publishing{MessageId: o.id, Body: o.body, DeliveryMode: amqp.Persistent}
		confirmation, err := ch.PublishWithDeferredConfirmWithContext(ctx, "", "orders", false, false, message)
		if err != nil {
			return err
		}
		if !confirmation.Wait() {
			return errors.New("the broker did not take " + o.id)
		}
		log.Printf("sent %s", o.id)
	}
	return nil
}

func sendToJetStream(ctx context.Context, url string, orders []order) error {
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if _, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}}); err != nil {
		return err
	}
	for _, o := range orders {
		if _, err := js.Publish(ctx, "orders", o.body, jetstream.WithMsgID(o.id)); err != nil {
			return err
		}
		log.Printf("sent %s", o.id)
	}
	return nil
}
