package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	requestTimeout = 10 * time.Second
	// repeatAfter is how soon a request that is safe to repeat is sent again. One
	// that meets an election, or a stream that is being deleted, is never answered.
	repeatAfter = 2 * time.Second
	// electionPause is how long a cluster gets to elect a leader before it is asked again.
	electionPause = 100 * time.Millisecond
)

var errNoLeader = errors.New("it has no leader at the moment")

// query makes a request of the JetStream API that changes nothing, and so may be repeated.
func query[Reply any](ctx context.Context, c *connection, endpoint string, params any) (reply Reply, err error) {
	data, err := c.call(ctx, c.insist, endpoint, params)
	if err != nil {
		return reply, err
	}
	return reply, json.Unmarshal(data, &reply)
}

// command makes a request of the JetStream API, once.
func (c *connection) command(ctx context.Context, endpoint string, params any) error {
	_, err := c.call(ctx, c.request, endpoint, params)
	return err
}

// sender is [connection.request] or [connection.insist].
type sender func(ctx context.Context, subject string, body []byte, timeout time.Duration) ([]byte, error)

// call sends params to an endpoint, or no body if they are nil. A reply that holds an error is returned as that.
func (c *connection) call(ctx context.Context, send sender, endpoint string, params any) (reply []byte, err error) {
	var body []byte
	if params != nil {
		if body, err = json.Marshal(params); err != nil {
			return nil, err
		}
	}
	if reply, err = send(ctx, c.api+endpoint, body, requestTimeout); err != nil {
		return nil, err
	}
	if err = errorIn(reply); hasCode(err, codeUnavailable) {
		c.noteNoLeader(time.Now())
	}
	return reply, err
}

// errorIn returns the error that a reply of the API holds, if it holds one.
func errorIn(reply []byte) error {
	var outcome struct {
		Error *jetstream.APIError `json:"error"`
	}
	if err := json.Unmarshal(reply, &outcome); err != nil {
		return fmt.Errorf("reading JetStream's reply: %w", err)
	}
	if outcome.Error != nil {
		return outcome.Error
	}
	return nil
}

// missing reports whether err says that a stream, consumer or message is not there.
func missing(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) ||
		errors.Is(err, jetstream.ErrMsgNotFound)
}

// streamGone reports whether err says that a whole stream is missing.
func streamGone(err error) bool { return errors.Is(err, jetstream.ErrStreamNotFound) }

// refused reports whether err is JetStream's own answer.
func refused(err error) bool { return errors.As(err, new(*jetstream.APIError)) }

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

// fromLeader is query for the state of a stream or consumer. While that has no leader,
// any server may answer, with what it last knew or with zeros. So it waits for a leader.
func fromLeader[Info any](ctx context.Context, c *connection, endpoint string, params any, cluster func(Info) *jetstream.ClusterInfo) (Info, error) {
	for began := time.Now(); ; wait.Sleep(ctx, electionPause) {
		info, err := query[Info](ctx, c, endpoint, params)
		if err != nil || c.led(cluster(info)) {
			return info, err
		}
		if time.Since(began) > requestTimeout {
			return *new(Info), errNoLeader
		}
	}
}

// led reports whether a reply comes from a leader. A single server may name none.
func (c *client) led(cluster *jetstream.ClusterInfo) bool {
	if cluster != nil && (len(cluster.Replicas) > 0 || cluster.RaftGroup != "") {
		c.clustered.Store(true)
	}
	if c.clustered.Load() && (cluster == nil || cluster.Leader == "") {
		c.noteNoLeader(time.Now())
		return false
	}
	c.noteLeader()
	return true
}

// streamInfo returns a stream's state, with a count for each subject that matches filter, if there is one.
func (c *connection) streamInfo(ctx context.Context, stream, filter string) (jetstream.StreamInfo, error) {
	params := map[string]any{"subjects_filter": filter}
	return fromLeader(ctx, c, "STREAM.INFO."+stream, params, func(i jetstream.StreamInfo) *jetstream.ClusterInfo { return i.Cluster })
}

// streamIfAny is streamInfo for a caller to whom a missing stream is an empty one.
func (c *connection) streamIfAny(ctx context.Context, stream string) (jetstream.StreamInfo, error) {
	info, err := c.streamInfo(ctx, stream, "")
	if missing(err) {
		return info, nil
	}
	return info, err
}

func (c *connection) consumerInfo(ctx context.Context, name consumerName) (jetstream.ConsumerInfo, error) {
	return fromLeader(ctx, c, "CONSUMER.INFO."+name.String(), nil, func(i jetstream.ConsumerInfo) *jetstream.ClusterInfo { return i.Cluster })
}

// streamNames lists the streams that have a subject which matches.
func (c *connection) streamNames(ctx context.Context, subject string) (names []string, err error) {
	for {
		page, err := query[struct {
			Total   int
			Streams []string
		}](ctx, c, "STREAM.NAMES", map[string]any{"subject": subject, "offset": len(names)})
		if names = append(names, page.Streams...); err != nil || len(page.Streams) == 0 || len(names) >= page.Total {
			return names, err
		}
	}
}

// lookup picks a message: by its sequence, as the last on a subject, or as the
// next on a subject from a sequence on.
type lookup struct {
	Sequence uint64 `json:"seq,omitzero"`
	LastOn   string `json:"last_by_subj,omitzero"`
	NextOn   string `json:"next_by_subj,omitzero"`
}

type storedMessage struct {
	Sequence uint64    `json:"seq"`
	Subject  string    `json:"subject"`
	Time     time.Time `json:"time"`
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
}

// message reads one message from the stream's leader. A direct get could be answered by a replica that lags.
func (c *connection) message(ctx context.Context, stream string, which lookup) (storedMessage, error) {
	reply, err := query[struct{ Message storedMessage }](ctx, c, "STREAM.MSG.GET."+stream, which)
	if err == nil || missing(err) {
		c.noteLeader()
	}
	return reply.Message, err
}

// nextMessage returns the first message on a subject from a sequence on. A missing stream is an error.
func (c *connection) nextMessage(ctx context.Context, stream, subject string, from uint64) (m storedMessage, found bool, err error) {
	m, err = c.message(ctx, stream, lookup{Sequence: from, NextOn: subject})
	if err != nil && (!missing(err) || streamGone(err)) {
		return m, false, fmt.Errorf("reading the stream %s: %w", stream, err)
	}
	return m, err == nil, nil
}

const deleteEndpoint = "STREAM.MSG.DELETE."

func deletionOf(sequence uint64) json.RawMessage {
	return fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, sequence)
}

// deleteMessage asks once, so that a success shows that this call has removed the message.
func (c *connection) deleteMessage(ctx context.Context, stream string, sequence uint64) error {
	return c.startDelete(ctx, stream, sequence, requestTimeout)()
}

// startDelete sends a delete, and returns a function that waits for its answer. Deletes reach the server in the order in
// which they are sent.
func (c *connection) startDelete(ctx context.Context, stream string, sequence uint64, timeout time.Duration) func() error {
	if err := ctx.Err(); err != nil {
		return func() error { return err }
	}
	r, err := c.post(&nats.Msg{Subject: c.api + deleteEndpoint + stream, Data: deletionOf(sequence)})
	if err != nil {
		return func() error { return err }
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return func() error {
		defer cancel()
		defer r.close()
		reply, err := r.next(ctx)
		if err != nil {
			return c.explain(err)
		}
		return errorIn(reply.Data)
	}
}

func (c *connection) createConsumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) error {
	endpoint := "CONSUMER.CREATE." + stream + "." + config.Name + "." + config.FilterSubject
	return c.command(ctx, endpoint, map[string]any{"stream_name": stream, "config": config})
}
