// Command app bills orders from RabbitMQ or NATS JetStream, at BROKER_URL. It is an
// ordinary consumer: it acks, asks for a retry or rejects, and counts nothing itself.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// errPoison says that trying again is useless.
var errPoison = errors.New("not an order")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	url, consume := os.Getenv("BROKER_URL"), consumeRabbitMQ
	if strings.HasPrefix(url, "nats:") {
		consume = consumeJetStream
	}
	for {
		err := consume(ctx, url)
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
			log.Printf("connecting again after: %v", err)
		}
	}
}

// handle logs how billing went. The attempt is 0 or 1 the first time.
func handle(id string, attempt int, body []byte) error {
	err := bill(id, attempt, body)
	if err != nil {
		log.Printf("failed %s: %v", id, err)
	} else {
		log.Printf("billed %s", id)
	}
	return err
}

// bill stands in for real work, and goes wrong as the order's kind tells it to.
func bill(id string, attempt int, body []byte) error {
	var order struct{ Kind string }
	switch {
	case json.Unmarshal(body, &order) != nil:
		return errPoison
	case order.Kind == "flaky" && attempt < 5:
		return errors.New("the bank is busy")
	case order.Kind == "broken":
		return errors.New("no such customer")
	case order.Kind == "killer":
		log.Fatalf("crashed %s: out of memory", id)
	}
	return nil
}
