package demo

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/sidecar/console"
)

// ownConsumer is left for the viewer's own app.
const ownConsumer = "yours"

// Stay is [Run] with the console beside it, and more of the shop to look at
// there. After the story it goes on until ctx ends.
func Stay(ctx context.Context, out io.Writer, pause time.Duration, options console.Options) error {
	s := &stage{out: out}
	defer s.strike()
	if err := s.build(ctx); err != nil {
		return fmt.Errorf("setting up the demo: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	shop, err := s.openDepartments(ctx)
	if err != nil {
		return fmt.Errorf("setting up the shop: %w", err)
	}
	own := natsjs.ConsumerConfig{Durable: ownConsumer, AckPolicy: natsjs.AckExplicitPolicy}
	if _, err := s.shop.CreateConsumer(ctx, payments.stream, own); err != nil {
		return fmt.Errorf("setting up the shop: %w", err)
	}
	server, err := console.Listen(s.operator, options)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	for _, part := range []func(context.Context) error{server.Serve, shop.trade} {
		running.Go(func() { failed <- part(ctx) })
	}

	fmt.Fprintf(out, "The console is at %s\n\n", server.URL())
	if err := s.tell(ctx, pause); err != nil && ctx.Err() == nil {
		return err
	}
	if ctx.Err() == nil {
		fmt.Fprintf(out, `
The shop stays open until Ctrl-C. The console is at %s

  %-18s has dead letters to mend and send back.
  %-18s is disabled, by an order that is first in line.

To put antidote in front of your own app, on this broker:

  antidote run --broker %s --queue %s.%s --push http://127.0.0.1:8080/
`, server.URL(), payments.queue(), shipping.queue(), s.operator.Config.Broker.URLs[0], payments.stream, ownConsumer)
	}
	return <-failed
}
