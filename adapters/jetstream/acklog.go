package jetstream

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
	"github.com/antidote-mq/antidote/internal/wait"
)

// ackLog collects the acks of the user's consumer for a rescuer. It subscribes to their
// subjects, so that what other clients of the consumer have handled is not taken for lost.
type ackLog struct {
	queue     *queue
	noted     wait.Signal
	start     sync.Once
	listening chan struct{}
	open      context.Context
	stop      context.CancelFunc
	workers   sync.WaitGroup

	// mu is taken after the source's mutex.
	mu     sync.Mutex
	fresh  spans
	firsts map[uint64]uint64 // the sequences of acked first deliveries, by their positions
}

func newAckLog(q *queue) *ackLog {
	l := &ackLog{queue: q, noted: wait.NewSignal(), listening: make(chan struct{}), firsts: map[uint64]uint64{}}
	l.open, l.stop = context.WithCancel(context.Background())
	return l
}

// ackSubjects returns both forms of a consumer's ack subjects. The newer puts a domain and an account first.
func (s target) ackSubjects(of consumerName) []string {
	return []string{wire.AckPrefix + of.String() + ".>", wire.AckPrefix + s.domain + ".*." + of.String() + ".>"}
}

// listen returns once the log has subscribed for the first time.
func (l *ackLog) listen(ctx context.Context) error {
	l.start.Do(func() {
		started := sync.OnceFunc(func() { close(l.listening) })
		l.workers.Go(func() {
			wait.Retry(l.open, func() error { return l.subscribe(l.open, started) },
				func(err error) { l.queue.log.Debug("not listening to acks", zap.Error(err)) })
		})
	})
	if !wait.For(ctx, l.listening) {
		return ctx.Err()
	}
	return nil
}

func (l *ackLog) subscribe(ctx context.Context, started func()) error {
	conn, err := l.queue.link.await(ctx)
	if err != nil {
		return err
	}
	for _, subject := range conn.ackSubjects(l.queue.user) {
		sub, err := conn.Subscribe(subject, l.hear)
		if err != nil {
			return fmt.Errorf("subscribing to acks: %w", err)
		}
		defer func() { _ = sub.Unsubscribe() }()
	}
	if err := conn.flush(ctx); err != nil {
		return err
	}
	started()
	if wait.For(ctx, conn.closed) {
		return conn.lost()
	}
	return nil
}

func (l *ackLog) hear(m *nats.Msg) {
	if r, isAck := wire.ParseReceipt(m.Subject); isAck {
		l.note(r, m.Data)
	}
}

// note records an ack or a term of a delivery, and ignores any other word.
func (l *ackLog) note(r wire.Receipt, word []byte) {
	if w := wire.ParseAck(word).Word; w != wire.WordAck && w != wire.WordNext && w != wire.WordTerm {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := span{r.Sequence, r.Sequence}
	// None of the consumer's messages lies between two that it delivers for the first time, one after the other.
	if r.Deliveries == 1 && r.Position > 0 {
		l.firsts[r.Position] = r.Sequence
		if before, known := l.firsts[r.Position-1]; known && before < r.Sequence {
			s[0] = before
		}
		s[1] = max(s[1], l.firsts[r.Position+1])
	}
	l.fresh = append(l.fresh, s)
	l.noted.Wake()
}

// take returns what has been noted since the last call, and drops what is of no more use below floor.
func (l *ackLog) take(floor uint64) (fresh spans) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.firsts, func(_, sequence uint64) bool { return sequence < floor })
	if len(l.firsts) > maxSpans {
		// Most are inside spans by now. Without the others, a few gaps take a lookup each.
		clear(l.firsts)
	}
	fresh, l.fresh = l.fresh, nil
	return fresh
}

func (l *ackLog) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fresh = nil
	clear(l.firsts)
}

// covers reports whether the ack of a message has been noted since the last take.
func (l *ackLog) covers(sequence uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fresh.above(0).firstGap(sequence) != sequence
}

func (l *ackLog) close() {
	l.stop()
	l.workers.Wait()
}
