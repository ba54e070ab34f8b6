package jetstream

import (
	"context"
	"sync"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestVersionsAreComparedAsNumbers(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]bool{
		"2.8.20": true, "2.9.0": true, "2.9.10": true, "2.9.14": true, "2.9.11-beta.2": true,
		"2.9.15": false, "2.9.25": false, "2.10.0": false, "2.15.3": false, "3.9.1": false, "": false,
	} {
		equal(t, version, older(version, 2, 9, 15), want)
	}
}

// It is `make test-brokers` that runs this on a server that would crash.
func TestStreamsMayBeReadWhileAnotherReplicaMakesThem(t *testing.T) {
	t.Parallel()
	server := testbroker.StartNATS(t)
	for range 5 {
		their := server.NewQueue(t)
		making, made := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		for _, read := range []func(*fixture) error{
			func(f *fixture) error { _, err := f.Switch(t.Context(), broker.SwitchDisabled); return err },
			func(f *fixture) error { _, err := f.Counts(t.Context()); return err },
		} {
			f := newFixture(t, their, config.Storage{})
			must(t, read(f))
			readers.Go(func() {
				for making.Err() == nil {
					if err := read(f); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		err := newFixture(t, their, config.Storage{}).Prepare(t.Context())
		made()
		readers.Wait()
		must(t, err)
	}
}

// It is `make test-brokers` that runs this on a server that would step back.
func TestGivingBackRepeatsNothingThatWasAcked(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	js := f.their.JetStream(t)
	consumer, err := js.Consumer(t.Context(), f.their.Stream, f.their.Consumer)
	must(t, err)
	for range 10 {
		f.their.Publish(t, make([]testbroker.Message, 2)...)
		leaving := f.read(broker.LaneMain, 4)
		kept := leaving.next().Message().ID
		leaving.next().Ack()
		testbroker.Eventually(t, "the ack, and an open pull", func() bool {
			info, err := consumer.Info(t.Context())
			return err == nil && info.NumAckPending == 1 && info.NumWaiting > 0
		})
		leaving.Close()

		next := f.read(broker.LaneMain, 4)
		d := next.next()
		equal(t, "the next message", d.Message().ID, kept)
		d.Ack()
		next.Close()
	}
}
