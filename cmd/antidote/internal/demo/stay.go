package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/sidecar/console"
)

// ownConsumer is left for the viewer's own app.
const ownConsumer = "yours"

// Stay is [Run] with the console beside it, and more of the shop to look at
// there. After the story it goes on until ctx ends.
func Stay(ctx context.Context, out io.Writer, pause time.Duration, options console.Options) error {
	s := &stage{out: out}
	defer s.stop()
	if err := s.start(ctx); err != nil {
		return fmt.Errorf("setting up the demo: %w", err)
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	if err := errors.Join(s.openDepartments(ctx), s.createQueue(ctx, payments.streamConfig(), ownConsumer)); err != nil {
		return fmt.Errorf("setting up the shop: %w", err)
	}
	server, err := console.Listen(s.operator, options)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	running.Go(func() { failed <- server.Serve(ctx) })
	running.Go(func() { failed <- makeSales(ctx, s.shop) })

	fmt.Fprintf(out, "The console is at %s\n\n", server.URL())
	if err := s.playScenes(ctx, pause); err != nil && ctx.Err() == nil {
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
