package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// A rescuer looks at the consumer this often while messages are settled, and while none are.
	busyPoll, idlePoll = 100 * time.Millisecond, time.Second
	// rescueGrace is how long an ack gets to be heard of, or written down by another replica.
	rescueGrace = time.Second
	// A checkpoint is written again at rewriteEvery, and one that is older than staleAfter has lost its writer.
	rewriteEvery, staleAfter = 20 * time.Second, time.Minute
	// maxSpans bounds a checkpoint. A message that it has no room for may be rescued needlessly.
	maxSpans = 8192
)

// rescuer brings back the messages that the server gives up on at MaxDeliver, as it
// does with those that a killed sidecar held. They stay in the stream, but the server's
// ack floor passes them, and it does not say which they are. So each replica keeps a
// checkpoint of what has been acked. A message that is below the ack floor and in no
// checkpoint is copied to ready.
type rescuer struct {
	queue *queue
	id    string
	acks  *ackLog

	// mu is held for a whole look, I/O included.
	mu          sync.Mutex
	mine, saved checkpoint
	candidate   uint64 // the ack floor at candidateAt
	candidateAt time.Time
	tidiedAt    time.Time
	unneeded    bool // the consumer has no MaxDeliver, and no checkpoint from a time when it had
}

func newRescuer(q *queue) *rescuer { return &rescuer{queue: q, id: rand.Text(), acks: newAckLog(q)} }

// begin returns once a checkpoint for the consumer is stored, if it needs one. That must come before the first pull.
func (r *rescuer) begin(ctx context.Context, conn *connection, consumer *jetstream.ConsumerInfo) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saved.fits(consumer) {
		return nil
	}
	if consumer.Config.MaxDeliver <= 0 {
		// Lifting the limit brings back none of the messages that have reached it.
		if noneGivenUp(consumer) || r.unneeded {
			return nil
		}
		earlier, err := r.queue.checkpoints(ctx)
		if err != nil || len(earlier) == 0 {
			r.unneeded = err == nil
			return err
		}
	}
	if err := r.acks.listen(ctx); err != nil {
		return err
	}
	if _, err := r.catchUp(ctx, conn); err != nil {
		return err
	}
	return r.save(ctx)
}

// catchUp takes in the checkpoints of all replicas, and returns the consumer as it is after them.
// With none, it starts at the ack floor: what the server gave up on before is not antidote's to bring back.
func (r *rescuer) catchUp(ctx context.Context, conn *connection) (*jetstream.ConsumerInfo, error) {
	all, err := r.queue.checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	info, err := conn.consumerInfo(ctx, r.queue.user)
	if err != nil {
		return nil, r.queue.userError(err)
	}
	if !r.mine.Consumer.IsZero() && !r.mine.fits(&info) {
		// The sequences of a consumer that was made anew or reset stand for other deliveries.
		r.acks.reset()
	}
	all[r.id] = r.mine
	total, found := sum(all, &info)
	if !found {
		total = checkpoint{Consumer: info.Created, Floor: ackFloor(&info)}
	}
	r.mine, r.candidate = total, min(r.candidate, ackFloor(&info))
	return &info, nil
}

func (r *rescuer) save(ctx context.Context) error {
	r.mine.Written = time.Now().UTC()
	value, err := json.Marshal(r.mine)
	if err == nil {
		err = r.queue.records.Put(ctx, broker.Record{Key: r.queue.checkpointKey(r.id), Value: value})
	}
	if err != nil {
		return fmt.Errorf("writing down which messages are settled: %w", err)
	}
	r.saved = r.mine
	return nil
}

// run looks at the consumer until ctx ends.
func (r *rescuer) run(ctx context.Context) {
	trouble := ""
	for ctx.Err() == nil {
		select {
		case <-r.acks.noted:
			wait.Sleep(ctx, busyPoll)
		case <-time.After(idlePoll):
		case <-ctx.Done():
		}
		conn, err := r.queue.link.current(ctx)
		if err != nil || ctx.Err() != nil {
			continue // The link has said why.
		}
		if err = r.poll(ctx, conn); err == nil {
			trouble = ""
		} else if ctx.Err() == nil && err.Error() != trouble {
			trouble = err.Error()
			r.queue.log.Warn("cannot look for messages that reached MaxDeliver; they stay in the stream", zap.Error(err))
		}
	}
}

func (r *rescuer) poll(ctx context.Context, conn *connection) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saved.Consumer.IsZero() {
		return nil
	}
	trouble := r.advance(ctx, conn)
	r.takeAcks()
	r.mine.Settled = r.mine.Settled[:min(len(r.mine.Settled), maxSpans)]
	if time.Since(r.saved.Written) > rewriteEvery || r.mine.Floor != r.saved.Floor || !slices.Equal(r.mine.Settled, r.saved.Settled) {
		if err := r.save(ctx); err != nil {
			return err
		}
	}
	if trouble == nil && time.Since(r.tidiedAt) > rewriteEvery {
		_, trouble = r.tidy(ctx)
	}
	return trouble
}

// takeAcks adds what has been acked since to the checkpoint.
func (r *rescuer) takeAcks() {
	r.mine.add(r.acks.take(r.mine.Floor))
}

// advance raises the floor as far as is safe, and rescues what is in its way.
func (r *rescuer) advance(ctx context.Context, conn *connection) error {
	info, err := conn.consumerInfo(ctx, r.queue.user)
	switch {
	case missing(err):
		return nil // The feed says so.
	case err != nil:
		return r.queue.userError(err)
	case !r.mine.fits(&info):
		_, err := r.catchUp(ctx, conn)
		return err
	}
	if r.takeAcks(); r.nothingToRescue(&info) || time.Since(r.candidateAt) < rescueGrace {
		return nil
	}
	through := r.candidate
	r.candidate, r.candidateAt = ackFloor(&info), time.Now()
	return r.rescue(ctx, conn, through)
}

// nothingToRescue reports whether no message below the server's ack floor needs a rescue, and then raises the floor to that.
func (r *rescuer) nothingToRescue(info *jetstream.ConsumerInfo) bool {
	if r.mine.fits(info) && noneGivenUp(info) {
		r.mine.Floor = max(r.mine.Floor, ackFloor(info))
	}
	return r.mine.Floor >= ackFloor(info)
}

// tidy deletes the checkpoints that have no writer and that the saved one covers. It returns how many others are left.
func (r *rescuer) tidy(ctx context.Context) (left int, err error) {
	r.tidiedAt = time.Now()
	all, err := r.queue.checkpoints(ctx)
	delete(all, r.id)
	for writer, c := range all {
		covered := !c.isOf(r.saved.Consumer) || len(c.Settled.above(r.saved.Floor)) == 0
		if !covered || c.Until == nil && time.Since(c.Written) < staleAfter {
			left++
		} else if err := r.queue.records.Delete(ctx, r.queue.checkpointKey(writer)); err != nil {
			return 0, err
		}
	}
	return left, err
}

// close writes the last checkpoint. The last replica to leave a consumer that needs no rescue leaves none.
func (r *rescuer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	r.acks.close()
	r.mu.Lock()
	defer r.mu.Unlock()
	conn, err := r.queue.link.current(ctx)
	if err != nil || r.saved.Consumer.IsZero() {
		return
	}
	r.takeAcks()
	info, err := conn.consumerInfo(ctx, r.queue.user)
	if err == nil {
		r.mine.Until = &info.Delivered.Stream
	}
	done := err == nil && r.nothingToRescue(&info) && info.NumAckPending == 0
	if r.save(ctx) == nil && done {
		if left, err := r.tidy(ctx); err == nil && left == 0 {
			_ = r.queue.records.Delete(ctx, r.queue.checkpointKey(r.id))
		}
	}
	r.saved = checkpoint{}
}
