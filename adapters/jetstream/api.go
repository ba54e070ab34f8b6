package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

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

// repeatUntilAnswered sends a request again every few seconds, and returns the first answer. The earlier tries stay
// open, as the server may only be slow.
func repeatUntilAnswered[Reply any](ctx context.Context, try func(context.Context) (Reply, error)) (reply Reply, err error) {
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
		wait.Sleep(open, repeatAfter)
	}
	tries.Wait()
	return reply, err
}

// query is call for a request that changes nothing.
func query[Reply any](ctx context.Context, c *connection, endpoint string, params any) (Reply, error) {
	return repeatUntilAnswered(ctx, func(ctx context.Context) (Reply, error) { return call[Reply](ctx, c, endpoint, params) })
}

// call makes a request of the JetStream API, with no body if params is nil.
func call[Reply any](ctx context.Context, c *connection, endpoint string, params any) (reply Reply, err error) {
	var body []byte
	if params != nil {
		if body, err = json.Marshal(params); err != nil {
			return reply, err
		}
	}
	data, err := c.request(ctx, c.api+endpoint, body)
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

// streamGone reports whether err says that a whole stream is missing.
func streamGone(err error) bool { return errors.Is(err, jetstream.ErrStreamNotFound) }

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
	return !c.clustered.Load() || cluster != nil && cluster.Leader != ""
}

// streamInfo returns a stream's state, with a count for each subject that matches filter, if there is one.
func (c *connection) streamInfo(ctx context.Context, stream, filter string) (jetstream.StreamInfo, error) {
	params := struct {
		Filter string `json:"subjects_filter,omitzero"`
	}{filter}
	return fromLeader(ctx, c, "STREAM.INFO."+stream, params, func(i jetstream.StreamInfo) *jetstream.ClusterInfo { return i.Cluster })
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
