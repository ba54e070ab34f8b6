package listener_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A way of pulling takes messages until ctx ends.
type way func(ctx context.Context, c jetstream.Consumer, handle func(jetstream.Msg)) error

func consume(options ...jetstream.PullConsumeOpt) way {
	return func(ctx context.Context, c jetstream.Consumer, handle func(jetstream.Msg)) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		running, err := c.Consume(handle, append(options, jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { fail(err) }))...)
		if err != nil {
			return err
		}
		defer running.Stop()
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

func iterate(options ...jetstream.PullMessagesOpt) way {
	return func(ctx context.Context, c jetstream.Consumer, handle func(jetstream.Msg)) error {
		messages, err := c.Messages(options...)
		if err != nil {
			return err
		}
		defer messages.Stop()
		for {
			m, err := messages.Next(jetstream.NextContext(ctx))
			if err != nil {
				return err
			}
			handle(m)
		}
	}
}

func fetch(once func(jetstream.Consumer) (jetstream.MessageBatch, error)) way {
	return func(ctx context.Context, c jetstream.Consumer, handle func(jetstream.Msg)) error {
		for ctx.Err() == nil {
			batch, err := once(c)
			if err != nil {
				return err
			}
			for m := range batch.Messages() {
				handle(m)
			}
			if err := batch.Error(); err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
		}
		return ctx.Err()
	}
}

var (
	shortFetch = jetstream.FetchMaxWait(300 * time.Millisecond)
	// No heartbeat is missed within a test, so a client that has lost count of its pulls stalls.
	rareBeat = jetstream.PullExpiry(time.Hour)

	ways = map[string]way{
		"Consume":           consume(),
		"Consume by one":    consume(jetstream.PullMaxMessages(1), rareBeat),
		"Consume by bytes":  consume(jetstream.PullMaxBytes(700), rareBeat),
		"Messages":          iterate(jetstream.PullMaxMessages(5), rareBeat),
		"Messages by bytes": iterate(jetstream.PullMaxBytes(700), rareBeat),
		"Fetch":             fetch(func(c jetstream.Consumer) (jetstream.MessageBatch, error) { return c.Fetch(5, shortFetch) }),
		"FetchBytes":        fetch(func(c jetstream.Consumer) (jetstream.MessageBatch, error) { return c.FetchBytes(700, shortFetch) }),
		"FetchNoWait":       fetch(func(c jetstream.Consumer) (jetstream.MessageBatch, error) { return c.FetchNoWait(5) }),
		"Next": func(ctx context.Context, c jetstream.Consumer, handle func(jetstream.Msg)) error {
			for ctx.Err() == nil {
				if m, err := c.Next(shortFetch); err == nil {
					handle(m)
				} else if !errors.Is(err, nats.ErrTimeout) {
					return err
				}
			}
			return ctx.Err()
		},
	}
)

// story is the app of a test in which "flaky" succeeds at its last attempt, and "bad" never.
type story struct {
	mu    sync.Mutex
	seen  map[string][]string
	names []string
}

func newStory() *story {
	return &story{seen: map[string][]string{}, names: []string{"a", "flaky", "b", "c", "bad", "d", "e", "f", "g"}}
}

func describe(subject, stream string, sequence, deliveries uint64, h nats.Header) string {
	return fmt.Sprint(subject, " ", stream, " ", sequence, " ", deliveries, " ", h.Get(jetstream.MsgIDHeader), " ",
		h.Get("Antidote-Attempt"), "/", h.Get("Antidote-Cycle"), "/", h.Get("Antidote-Last-Attempt"))
}

func (s *story) succeeds(name, description string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[name] = append(s.seen[name], description)
	return name != "bad" && (name != "flaky" || len(s.seen[name]) == 4)
}

func (s *story) handle(m jetstream.Msg) {
	about, _ := m.Metadata()
	if s.succeeds(string(m.Data()), describe(m.Subject(), about.Stream, about.Sequence.Stream, about.NumDelivered, m.Headers())) {
		_ = m.Ack()
	} else {
		_ = m.Nak()
	}
}

// tell runs the story. The app starts on a disabled queue.
func (s *story) tell(p *pod, app func(context.Context) error) {
	t := p.t
	t.Helper()
	got(p.operator.Disable(t.Context(), p.Name, "not yet"))(t)
	p.publish(s.names...)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := app(ctx); ctx.Err() == nil {
			t.Errorf("the app failed: %v", err)
		}
	})
	defer running.Wait()
	defer stop()
	p.awaitLog("queue disabled")
	s.mu.Lock()
	equal(t, "messages seen while disabled", len(s.seen), 0)
	s.mu.Unlock()
	got(p.operator.Enable(t.Context(), p.Name))(t)
	p.finish("bad exhausted 4")

	want := map[string][]string{}
	for i, name := range s.names {
		attempts := []string{"1 %s //"}
		if name == "flaky" || name == "bad" {
			attempts = append(attempts, "2 %s 2/0/", "3 %s 3/1/", "4 %s 4/1/true")
		}
		for _, attempt := range attempts {
			want[name] = append(want[name], fmt.Sprintf("%s %s %d "+attempt, p.Subject, p.Stream, i+1, name))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	equal(t, "deliveries", s.seen, want)
}

func TestEveryWayOfPullingGetsTheWholePolicy(t *testing.T) {
	t.Parallel()
	for name, pull := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, s := start(t, newQueue(t, nil, nil), nil), newStory()
			c := got(p.jetStream().Consumer(t.Context(), p.Stream, p.Consumer))(t)
			s.tell(p, func(ctx context.Context) error { return pull(ctx, c, s.handle) })
		})
	}
}

func TestTheLegacyFetch(t *testing.T) {
	t.Parallel()
	p, s := start(t, newQueue(t, nil, nil), nil), newStory()
	js := got(p.connect().JetStream(nats.MaxWait(testbroker.Patience)))(t)
	sub := got(js.PullSubscribe("", p.Consumer, nats.Bind(p.Stream, p.Consumer)))(t)
	s.tell(p, func(ctx context.Context) error {
		for {
			batch, err := sub.Fetch(3, nats.Context(ctx))
			if err != nil && (ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, nats.ErrTimeout)) {
				return err
			}
			for _, m := range batch {
				about, _ := m.Metadata()
				if s.succeeds(string(m.Data), describe(m.Subject, about.Stream, about.Sequence.Stream, about.NumDelivered, m.Header)) {
					_ = m.Ack()
				} else {
					_ = m.Nak()
				}
			}
		}
	})
}

func TestADomainAndTheNewerAckSubject(t *testing.T) {
	t.Parallel()
	hub := testbroker.StartNATSProgram(t, testbroker.Embedded, "jetstream {domain: hub}", "feature_flags {js_ack_fc_v2: true}")
	p, s := start(t, newQueue(t, hub, nil), nil), newStory()
	js := got(jetstream.NewWithDomain(p.connect(), "hub", jetstream.WithDefaultTimeout(testbroker.Patience)))(t)
	c := got(js.Consumer(t.Context(), p.Stream, p.Consumer))(t)
	s.tell(p, func(ctx context.Context) error {
		return consume()(ctx, c, func(m jetstream.Msg) {
			if !strings.HasPrefix(m.Reply(), "$JS.ACK.hub.") {
				t.Errorf("the ack subject is %s", m.Reply())
			}
			s.handle(m)
		})
	})
}

func TestAConsumersOwnLimitsStrandNothing(t *testing.T) {
	t.Parallel()
	p, s := start(t, newQueue(t, nil, func(c *jetstream.ConsumerConfig) {
		c.MaxDeliver, c.BackOff, c.MaxAckPending = 2, []time.Duration{time.Hour}, 1
	}), nil), newStory()
	c := got(p.jetStream().Consumer(t.Context(), p.Stream, p.Consumer))(t)
	s.tell(p, func(ctx context.Context) error { return consume()(ctx, c, s.handle) })
}

func TestAPullWithAThresholdIsLeftToTheServer(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, testbroker.StartNATSProgram(t, testbroker.Embedded), func(c *jetstream.ConsumerConfig) {
		c.PriorityPolicy, c.PriorityGroups = jetstream.PriorityPolicyOverflow, []string{"g"}
	}), nil)
	p.publish("a")
	app := p.puller().ask(`{"group":"g","min_pending":5,"expires":500000000}`)
	equal(t, "status", app.next().Header.Get("Status"), "408")
	p.awaitLog("a pull has a priority or a threshold")
	say(t, app.conn, app.ask(`{"group":"g"}`).expect("a", 1), "+TERM")
	p.finish("a rejected 1")
}

func TestADisabledQueueIsAQuietOneAndKeepsItsConsumer(t *testing.T) {
	t.Parallel()
	const threshold = 5 * time.Second
	q := testbroker.StartNATS(t).NewQueue(t)
	q.Delete(t)
	p := start(t, q, func(c *config.Config) { c.Queues = []config.Queue{{Name: q.Name, Policy: c.Policy}} })
	p.operator.Configured = []string{q.Name}
	p.publish("a")
	got(p.operator.Disable(t.Context(), p.Name, "not yet"))(t)
	app := p.puller()
	got(p.JetStream(t).CreateConsumer(t.Context(), p.Stream, jetstream.ConsumerConfig{Durable: p.Consumer, InactiveThreshold: threshold}))(t)

	app.ask(fmt.Sprintf(`{"batch":7,"max_bytes":900,"expires":%d,"idle_heartbeat":50000000}`, 2*threshold))
	m := app.next()
	equal(t, "the first status", m.Header.Get("Description"), "Idle Heartbeat")
	for m.Header.Get("Status") == "100" {
		m = app.next()
	}
	equal(t, "the pull's end", m.Header, nats.Header{
		"Status": {"408"}, "Description": {"Request Timeout"}, "Nats-Pending-Messages": {"7"}, "Nats-Pending-Bytes": {"900"},
	})
	got(p.operator.Enable(t.Context(), p.Name))(t)
	app.ask("1").expect("a", 1)
}

// answers describes what comes of a pull, up to its status or n messages.
func answers(app *puller, maxBytes, n int) (all []string) {
	for m := app.next(); ; m = app.next() {
		if m.Reply == "" {
			if unused := m.Header.Get("Nats-Pending-Bytes"); unused != "" {
				equal(app.t, "unused bytes", unused, fmt.Sprint(max(maxBytes, 0)))
			}
			return append(all, fmt.Sprint(m.Header["Status"], m.Header["Description"], m.Header["Nats-Pending-Messages"]))
		}
		about := got(m.Metadata())(app.t)
		all, maxBytes = append(all, fmt.Sprint(m.Subject, m.Header, string(m.Data), about.Sequence, about.NumPending, about.Timestamp)), maxBytes-m.Size()
		if len(all) == n {
			return all
		}
	}
}

func TestPullsAreAnsweredAsTheServerAnswersThem(t *testing.T) {
	t.Parallel()
	limits := func(c *jetstream.ConsumerConfig) {
		c.MaxRequestBatch, c.MaxRequestExpires, c.MaxRequestMaxBytes = 10, time.Hour, 5000
	}
	for _, c := range []struct {
		request     string
		maxBytes, n int
	}{
		{request: "", n: 1},
		{request: "2", n: 2},
		{request: `{"batch":5,"expires":5000000000}`},
		{request: `{"batch":5,"no_wait":true,"expires":60000000000}`},
		{request: `{"batch":2,"max_bytes":4000}`, maxBytes: 4000},
		{request: `{"batch":5,"max_bytes":320}`, maxBytes: 320},
		{request: `{"batch":5,"max_bytes":10}`, maxBytes: 10},
		{request: `{"batch":11}`},
		{request: `{"expires":7200000000000}`},
		{request: `{"max_bytes":5001}`},
		{request: `{"expires":10,"idle_heartbeat":10}`},
		{request: `{"batch":`},
	} {
		t.Run(c.request, func(t *testing.T) {
			t.Parallel()
			p := start(t, newQueue(t, nil, limits), nil)
			twin := jetstream.ConsumerConfig{Durable: strings.ToUpper(p.Consumer)}
			limits(&twin)
			p.publish("a", "b", "c")
			got(p.JetStream(t).CreateConsumer(t.Context(), p.Stream, twin))(t)
			direct, app := newPuller(t, p.NATS(t), p.Stream+"."+twin.Durable).ask(c.request), p.puller()
			// A message too large for a pull shows that the guard is reading.
			equal(t, "status", app.ask(`{"batch":10,"max_bytes":1}`).next().Header.Get("Status"), "409")
			equal(t, "answers", answers(app.ask(c.request), c.maxBytes, c.n), answers(direct, c.maxBytes, c.n))
		})
	}
}

func TestPullsEndWithTheirConsumer(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	p.publish("a")
	app := p.puller().ask("2")
	app.expect("a", 1)
	p.Delete(t)
	equal(t, "the pull's end", app.next().Header.Get("Description"), "Consumer Deleted")
	if !strings.HasPrefix(app.conn.ConnectedServerVersion(), "2.10.") { // which does not answer
		if _, err := app.ask("1").inbox.NextMsg(testbroker.Patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("a pull of a missing consumer: %v", err)
		}
	}
	p.Create(t)
	app.ask("1").expect("a", 1)
}

func TestAnAppThatStopsPullingHoardsNothing(t *testing.T) {
	t.Parallel()
	q := newQueue(t, nil, nil)
	idle, busy := start(t, q, nil), start(t, q, nil)
	idle.publish("a", "b")
	app := idle.puller().ask("1")
	say(t, app.conn, app.expect("a", 1), "+ACK")
	testbroker.Eventually(t, "b to be given back", func() bool {
		n, _ := got(idle.operator.Broker.Queue(q.Name))(t).FirstInLine(t.Context())
		return n == 1
	})
	busy.puller().ask("1").expect("b", 1)
}

func TestMaxAckPendingCountsRetriesToo(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, func(c *jetstream.ConsumerConfig) { c.MaxAckPending = 1 }), func(c *config.Config) {
		c.Policy.RetryCount, c.Policy.CycleDelays = 0, []time.Duration{time.Millisecond}
	})
	p.publish("a", "b")
	app := p.puller().ask("10")
	say(t, app.conn, app.expect("a", 1), "-NAK")
	held := app.next()
	if m, err := app.inbox.NextMsg(time.Second); err == nil {
		t.Fatalf("%s came while %s was unacked", m.Data, held.Data)
	}
	say(t, app.conn, held, "+ACK")
	say(t, app.conn, app.next(), "+ACK")
	p.finish()
}

func TestAPullEndsEarlyWhenItsConnectionHoldsTheMost(t *testing.T) {
	t.Parallel()
	const most = 10_000
	p := start(t, newQueue(t, nil, func(c *jetstream.ConsumerConfig) { c.MaxAckPending, c.AckWait = -1, time.Hour }), nil)
	p.Publish(t, make([]testbroker.Message, most+1)...)
	app := p.puller().ask(fmt.Sprintf(`{"batch":%d}`, most+1))
	var last *nats.Msg
	for range most {
		last = app.next()
		equal(t, "status", last.Header.Get("Status"), "")
	}
	end := app.next().Header
	equal(t, "the pull's end", []string{end.Get("Status"), end.Get("Nats-Pending-Messages")}, []string{"408", "1"})
	say(t, app.conn, last, "+ACK")
	app.ask("1").expect("", 1)
}
