package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	requestTimeout = 10 * time.Second
	// repeatAfter is how soon a request that is safe to repeat is sent again. One
	// that meets an election, or a stream that is being deleted, is never answered.
	repeatAfter = 2 * time.Second
)

var errNoJetStream = errors.New("JetStream does not answer: is it enabled for this server and account?")

// connection is one TCP connection, with the calls of the JetStream API that
// the client offers only through a handle that costs a request of its own.
type connection struct {
	*nats.Conn
	js     jetstream.JetStream
	closed chan struct{}

	mu          sync.Mutex
	complaint   error // the server's latest, such as a permission violation
	complaintAt time.Time
}

func (c *connection) lost() error {
	return fmt.Errorf("lost the connection to NATS: %w", cmp.Or(c.LastError(), nats.ErrConnectionClosed))
}

func (c *connection) noteComplaint(err error, log *zap.Logger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.complaint == nil || c.complaint.Error() != err.Error() {
		log.Warn("NATS reported an error", zap.Error(err))
	}
	c.complaint, c.complaintAt = err, time.Now()
}

// explain adds the likely cause to the error of a request that got no answer:
// the server tells of a missing permission apart from the request.
func (c *connection) explain(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return errNoJetStream
	case errors.Is(c.complaint, nats.ErrPermissionViolation) && time.Since(c.complaintAt) < 2*requestTimeout &&
		(errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrAsyncPublishTimeout) || errors.Is(err, errSilence)):
		return fmt.Errorf("%w (%w)", err, c.complaint)
	}
	return err
}

func (c *connection) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("pinging NATS: %w", err)
	}
	return nil
}

func (c *connection) request(ctx context.Context, subject string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := c.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, c.explain(err)
	}
	return reply.Data, nil
}

// insist repeats a request until one of its tries ends. The earlier ones stay
// open, as the server may only be slow.
func insist[Reply any](ctx context.Context, try func(context.Context) (Reply, error)) (reply Reply, err error) {
	var (
		tries sync.WaitGroup
		first sync.Once
	)
	open, end := context.WithCancel(ctx)
	defer end()
	for again := true; again; again = open.Err() == nil {
		tries.Go(func() {
			answer, failure := try(open)
			first.Do(func() { reply, err = answer, failure })
			end()
		})
		broker.Sleep(open, repeatAfter)
	}
	tries.Wait()
	return reply, err
}

// look is call for a request that changes nothing.
func look[Reply any](ctx context.Context, c *connection, endpoint string, params any) (Reply, error) {
	return insist(ctx, func(ctx context.Context) (Reply, error) { return call[Reply](ctx, c, endpoint, params) })
}

// call makes a request of the JetStream API, with no body if params is nil.
func call[Reply any](ctx context.Context, c *connection, endpoint string, params any) (reply Reply, err error) {
	var body []byte
	if params != nil {
		if body, err = json.Marshal(params); err != nil {
			return reply, err
		}
	}
	data, err := c.request(ctx, jetstream.DefaultAPIPrefix+endpoint, body)
	if err != nil {
		return reply, err
	}
	var outcome struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(data, &outcome); err != nil {
		return reply, fmt.Errorf("reading JetStream's reply: %w", err)
	}
	if outcome.Error != nil {
		return reply, outcome.Error
	}
	return reply, json.Unmarshal(data, &reply)
}

// missing reports whether err says that a stream, consumer or message is not there.
func missing(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) ||
		errors.Is(err, jetstream.ErrMsgNotFound)
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

// streamInfo also counts the messages of each subject that matches filter, if there is one.
func (c *connection) streamInfo(ctx context.Context, stream, filter string) (jetstream.StreamInfo, error) {
	return look[jetstream.StreamInfo](ctx, c, "STREAM.INFO."+stream, struct {
		Filter string `json:"subjects_filter,omitzero"`
	}{filter})
}

func (c *connection) consumerInfo(ctx context.Context, name consumerName) (jetstream.ConsumerInfo, error) {
	return look[jetstream.ConsumerInfo](ctx, c, "CONSUMER.INFO."+name.String(), nil)
}

// lookup picks a message: by its sequence, as the last on a subject, or as the
// next on a subject from a sequence on.
type lookup struct {
	Sequence uint64 `json:"seq,omitzero"`
	LastOn   string `json:"last_by_subj,omitzero"`
	NextOn   string `json:"next_by_subj,omitzero"`
}

type storedMessage struct {
	Sequence uint64 `json:"seq"`
	Header   []byte `json:"hdrs"`
	Data     []byte `json:"data"`
}

// message asks the stream's leader. A direct get could be answered by a replica that lags.
func (c *connection) message(ctx context.Context, stream string, which lookup) (storedMessage, error) {
	reply, err := look[struct{ Message storedMessage }](ctx, c, "STREAM.MSG.GET."+stream, which)
	return reply.Message, err
}

func (c *connection) deleteMessage(ctx context.Context, stream string, sequence uint64) error {
	_, err := call[struct{}](ctx, c, "STREAM.MSG.DELETE."+stream, struct {
		Sequence uint64 `json:"seq"`
		NoErase  bool   `json:"no_erase"`
	}{sequence, true})
	return err
}

func (c *connection) createConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) error {
	_, err := call[struct{}](ctx, c, "CONSUMER.CREATE."+stream+"."+config.Name+"."+config.FilterSubject, struct {
		Stream string                   `json:"stream_name"`
		Config jetstream.ConsumerConfig `json:"config"`
	}{stream, config})
	return err
}
