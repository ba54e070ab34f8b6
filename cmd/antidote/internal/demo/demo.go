// Package demo shows the real sidecar at work, between an embedded NATS server
// and a small app. Every figure that it prints was observed.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/console"
)

// stepTimeout is how long a scene may take before the demo gives up on it.
const stepTimeout = time.Minute

// scene is one part of the story. It leaves the queue enabled and empty.
type scene struct {
	title, premise string
	play           func(*stage, context.Context)
}

// Run plays every scene, and fails if one does not go as told. It waits for
// pause after each premise, so that a person can read it.
func Run(ctx context.Context, out io.Writer, pause time.Duration) error {
	s := &stage{out: out}
	defer s.stop()
	if err := s.start(ctx); err != nil {
		return fmt.Errorf("setting up the demo: %w", err)
	}
	if err := s.playScenes(ctx, pause); err != nil {
		return err
	}
	fmt.Fprint(out, `
See more in the web console, or put it in front of your own app:

  antidote demo --stay
  antidote run --broker amqp://localhost --queue orders --push http://127.0.0.1:8080/
`)
	return nil
}

func (s *stage) playScenes(ctx context.Context, pause time.Duration) error {
	fmt.Fprintf(s.out, `A shop's orders wait in a queue, and antidote hands them to a billing app:

  shop ──▶ NATS JetStream ──▶ antidote ──HTTP──▶ billing app

An order that fails gets %d attempts at once. Then it waits %s in a retry queue
and starts a new cycle, up to %d times. Real delays are usually minutes.
`, perCycle, s.policy.CycleDelays[0], s.policy.MaxCycles)
	for i, scene := range scenes {
		fmt.Fprintf(s.out, "\n%d. %s\n   %s\n", i+1, scene.title, scene.premise)
		wait.Sleep(ctx, pause)
		playing, cancel := context.WithTimeout(ctx, stepTimeout)
		scene.play(s, playing)
		cancel()
		if ctx.Err() != nil {
			return errors.New("the demo was interrupted")
		}
		if s.err != nil {
			return fmt.Errorf("%s: %w", scene.title, s.err)
		}
	}
	return nil
}

// say tells of something that has just happened.
func (s *stage) say(format string, args ...any) {
	if s.err == nil {
		fmt.Fprintf(s.out, "   %5.1fs  %s\n", time.Since(s.opened).Seconds(), fmt.Sprintf(format, args...))
	}
}

// show prints a line that belongs to what was last said.
func (s *stage) show(format string, args ...any) {
	if s.err == nil {
		fmt.Fprintf(s.out, "           %s\n", fmt.Sprintf(format, args...))
	}
}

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
	if err := errors.Join(s.openDepartments(ctx), s.createQueue(ctx, payments.streamConfig(), ownConsumer)); err != nil {
		return fmt.Errorf("setting up the shop: %w", err)
	}
	server, err := console.Listen(s.operator, options)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	s.background(ctx, func(ctx context.Context) { failed <- server.Serve(ctx) })
	s.background(ctx, func(ctx context.Context) { failed <- makeSales(ctx, s.shop) })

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
