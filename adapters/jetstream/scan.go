package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// scanBatch messages of maxStored bytes fit in what a server will queue for a client.
	scanBatch = 32
	// scanIdle is how long the consumer of a scan outlives a process that was killed.
	scanIdle = time.Minute
	// lagPause is how long a replica gets to catch up with its leader.
	lagPause = 20 * time.Millisecond
)

var (
	errScanGap  = errors.New("a message went missing on its way")
	errScanLags = errors.New("its replicas lag behind their leader")
)

// scanner reads a stream's messages in order, and changes none. It goes through a
// temporary consumer, which is the only way to read in batches on 2.10.
type scanner struct {
	conn    *connection
	stream  string
	filter  string
	through uint64 // the last sequence to visit
	next    uint64 // the first that has not been
}

// scan visits the messages on filter up to a sequence, and returns visit's error as it is. A stream that is missing
// from the start is an empty one. Only the stream's leader can say that nothing is left: in a cluster, the consumer
// may be on a replica that lags.
func (c *connection) scan(ctx context.Context, stream, filter string, through uint64, visit func(*nats.Msg, uint64) error) error {
	s := scanner{conn: c, stream: stream, filter: filter, through: through, next: 1}
	for progressed := time.Now(); s.next <= s.through; {
		from := s.next
		left, err := c.message(ctx, stream, lookup{Sequence: from, NextOn: filter})
		if missing(err) && (!streamGone(err) || from == 1) || err == nil && left.Sequence > s.through {
			return nil
		}
		var visitErr error
		if err == nil {
			if visitErr, err = s.pass(ctx, visit); errors.Is(err, errNoJetStream) {
				err = nil // This node has yet to hear of the new consumer, which is a lag too.
			}
		}
		switch {
		case visitErr != nil:
			return visitErr
		case s.next > from:
			// If the consumer is gone, as after a slow visit, go on with another.
			progressed = time.Now()
		case err == nil && time.Since(progressed) < requestTimeout:
			wait.Sleep(ctx, lagPause)
		default:
			return fmt.Errorf("reading the stream %s: %w", stream, cmp.Or(err, errScanLags))
		}
	}
	return nil
}

// pass reads on through one consumer.
func (s *scanner) pass(ctx context.Context, visit func(*nats.Msg, uint64) error) (visitErr, err error) {
	// The inbox comes first, so that every node has heard of it by the first pull.
	inbox, err := s.conn.SubscribeSync(s.conn.newInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	name := consumerName{s.stream, "scan-" + rand.Text()}
	// The server may create the consumer even if ctx ends before its answer.
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = s.conn.command(ctx, "CONSUMER.DELETE."+name.String(), nil)
	}()
	err = s.conn.createConsumer(ctx, s.stream, jetstream.ConsumerConfig{
		Name: name.consumer, FilterSubject: s.filter, AckPolicy: jetstream.AckNonePolicy,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: s.next,
		InactiveThreshold: scanIdle, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return nil, err
	}

	for position := uint64(0); ; {
		batch, err := s.fetch(ctx, name, inbox)
		if err != nil || len(batch) == 0 {
			return nil, err
		}
		for _, m := range batch {
			r, _ := wire.ParseReceipt(m.Reply)
			if position++; r.Position != position {
				return nil, errScanGap
			}
			if r.Sequence > s.through {
				return nil, nil
			}
			if err := visit(m, r.Sequence); err != nil {
				return err, nil
			}
			s.next = r.Sequence + 1
		}
	}
}

// fetch pulls one batch, which is empty only if the server says that nothing is left.
func (s *scanner) fetch(ctx context.Context, from consumerName, inbox *nats.Subscription) (batch []*nats.Msg, err error) {
	if err := s.conn.pull(from, inbox.Subject, wire.Pull{Batch: scanBatch, NoWait: true}); err != nil {
		return nil, err
	}
	for len(batch) < scanBatch {
		waiting, cancel := context.WithTimeout(ctx, requestTimeout)
		m, err := inbox.NextMsgWithContext(waiting)
		cancel()
		if err != nil {
			return nil, s.conn.explain(err)
		}
		if _, isData := wire.ParseReceipt(m.Reply); isData {
			batch = append(batch, m)
		} else if end := statusOf(m); len(batch) > 0 || end.code == statusNoMessages {
			break
		} else {
			return nil, end
		}
	}
	return batch, nil
}
