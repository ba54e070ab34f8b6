package jetstream

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A new version of the server or the client fails this test until its settings have been thought about.
func TestTheManualCoversEverySetting(t *testing.T) {
	manual, err := os.ReadFile("../../docs/jetstream.md")
	must(t, err)
	for heading, configs := range map[string][]any{
		"### The consumer": {jetstream.ConsumerConfig{}, server.ConsumerConfig{}},
		"### The stream":   {jetstream.StreamConfig{}, server.StreamConfig{}},
	} {
		_, section, _ := strings.Cut(string(manual), heading)
		section, _, _ = strings.Cut(section, "\n#")
		firstCells := strings.Join(regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(section, -1), "")
		seen := map[string]bool{}
		for _, c := range configs {
			for field := range reflect.TypeOf(c).Fields() {
				key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if !seen[key] && !strings.Contains(firstCells, "`"+field.Name+"`") {
					t.Errorf("the table under %q lacks %s", heading, field.Name)
				}
				seen[key] = true
			}
		}
	}
}

// shape is all that an app sees of a message.
type shape struct {
	Subject, Body string
	Header        nats.Header
}

func shapeOf(m *broker.Message) shape {
	s := shape{Subject: m.Subject, Body: string(m.Body), Header: nats.Header{}}
	for _, f := range m.Headers {
		s.Header.Add(f.Name, f.Text)
	}
	return s
}

func (f *fixture) keepOriginal(p broker.Place, id string, d broker.Delivery) {
	f.t.Helper()
	c := copyTo(p, id, nil)
	c.Original = d.Original()
	f.keep(c)
}

// Each queue has a twin that a client reads directly.
func TestAnAppGetsWhatItWouldDirectlyRetriesIncluded(t *testing.T) {
	t.Parallel()
	type stream = jetstream.StreamConfig
	type consumer = jetstream.ConsumerConfig
	for name, c := range map[string]struct {
		stream   func(*stream)
		consumer consumer
		want     int
	}{
		"DeliverLast":           {consumer: consumer{DeliverPolicy: jetstream.DeliverLastPolicy}, want: 1},
		"DeliverLastPerSubject": {consumer: consumer{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: "in.*"}, want: 2},
		"OptStartSeq":           {consumer: consumer{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 2}, want: 2},
		"OptStartTime":          {consumer: consumer{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: new(time.Unix(1, 0))}, want: 3},
		"FilterSubject":         {consumer: consumer{FilterSubject: "in.a"}, want: 2},
		"FilterSubjects":        {consumer: consumer{FilterSubjects: []string{"in.b", "in.c"}}, want: 1},
		"ReplayOriginal":        {consumer: consumer{ReplayPolicy: jetstream.ReplayOriginalPolicy}, want: 3},
		"BackOff":               {consumer: consumer{BackOff: []time.Duration{time.Minute, time.Hour}, MaxDeliver: 3}, want: 3},
		"HeadersOnly":           {consumer: consumer{HeadersOnly: true}, want: 3},
		"MemoryStorage":         {stream: func(s *stream) { s.Storage = jetstream.MemoryStorage }, consumer: consumer{MemoryStorage: true}, want: 3},
		"Interest":              {stream: func(s *stream) { s.Retention = jetstream.InterestPolicy }, want: 3},
		"FirstSeq":              {stream: func(s *stream) { s.FirstSeq = 1000 }, want: 3},
		"MaxMsgSize":            {stream: func(s *stream) { s.MaxMsgSize = 64 }, want: 3},
		"MaxConsumers":          {stream: func(s *stream) { s.MaxConsumers = 2 }, want: 3},
		"MaxMsgsPerSubject":     {stream: func(s *stream) { s.MaxMsgsPerSubject = 1 }, want: 2},
		"ConsumerLimits":        {stream: func(s *stream) { s.ConsumerLimits.MaxAckPending, s.ConsumerLimits.InactiveThreshold = 1, time.Hour }, want: 3},
		"SubjectTransform": {stream: func(s *stream) {
			s.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "in.>", Destination: "stored.>"}
		}, want: 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			their := newQueueOn(t)
			withStream(t, their, func(s *stream) {
				if s.Subjects = []string{"in.*"}; c.stream != nil {
					c.stream(s)
				}
			}, consumer{})
			js := their.JetStream(t)
			for i, subject := range []string{"in.a", "in.b", "in.a"} {
				m := &nats.Msg{Subject: subject, Data: noise(i * 10), Header: nats.Header{}}
				if i > 0 {
					m.Header["Tag"] = []string{"b", "a"}
				}
				_, err := js.PublishMsg(t.Context(), m)
				must(t, err)
			}
			c.consumer.Durable = "twin"
			twin, err := js.CreateConsumer(t.Context(), their.Stream, c.consumer)
			must(t, err)
			// A consumer's start is fixed when it is created, so only one with no settings may be older than the messages.
			if !reflect.DeepEqual(c.consumer, consumer{Durable: "twin"}) {
				their.Delete(t)
				c.consumer.Durable = their.Consumer
				_, err = js.CreateConsumer(t.Context(), their.Stream, c.consumer)
				must(t, err)
			}

			f := prepared(t, their, config.Storage{})
			main, ready := f.read(broker.LaneMain, 1), f.read(broker.LaneReady, 1)
			for i := range c.want {
				m, err := twin.Next()
				must(t, err)
				must(t, m.Ack())
				want, d := shape{m.Subject(), string(m.Data()), m.Headers()}, main.next()
				equal(t, "the message", shapeOf(d.Message()), want)
				f.keepOriginal(broker.PlaceRetry, strings.Repeat("r", i+1), d)
				d.Ack()
				d = ready.next()
				equal(t, "its retry", shapeOf(d.Message()), want)
				d.Ack()
			}
			f.awaitCounts(broker.Counts{})
		})
	}
}

func TestHeadersOnlyOnAWorkQueueKeepsTheBody(t *testing.T) {
	t.Parallel()
	their := withStream(t, newQueueOn(t), func(s *jetstream.StreamConfig) { s.Retention = jetstream.WorkQueuePolicy }, jetstream.ConsumerConfig{HeadersOnly: true})
	f := prepared(t, their, config.Storage{})
	their.Publish(t, testbroker.Message{ID: "a", Body: []byte("body")})
	d := f.read(broker.LaneMain, 1).next()
	f.keepOriginal(broker.PlaceRetry, "r", d)
	d.Ack()

	d = f.read(broker.LaneReady, 1).next()
	equal(t, "the retry", shapeOf(d.Message()), shape{their.Subject, "", nats.Header{"Nats-Msg-Id": {"a"}, "Nats-Msg-Size": {"4"}}})
	f.keepOriginal(broker.PlaceDead, "d", d)
	equal(t, "the dead letter", shapeOf(f.letters()[0].Message), shape{their.Subject, "body", nats.Header{"Nats-Msg-Id": {"a"}}})
}

func TestAMessageExpiresAtItsStreamsMaxAge(t *testing.T) {
	t.Parallel()
	their := withStream(t, newQueueOn(t), func(s *jetstream.StreamConfig) { s.MaxAge = time.Hour }, jetstream.ConsumerConfig{})
	main := prepared(t, their, config.Storage{}).read(broker.LaneMain, 2)
	their.Publish(t, testbroker.Message{}, testbroker.Message{TTL: time.Minute})
	for _, life := range []time.Duration{time.Hour, time.Minute} {
		d := main.next()
		equal(t, "its life", d.Message().ExpiresAt.Sub(d.(*delivery).storedAt()), life)
	}
}

func TestAPausedConsumerGetsNoRetry(t *testing.T) {
	t.Parallel()
	their := testbroker.StartNATSProgram(t, testbroker.Embedded).NewQueue(t) // 2.10 cannot pause
	f := prepared(t, their, config.Storage{})
	until := time.Now().Add(3 * time.Second)
	_, err := f.js.PauseConsumer(t.Context(), their.Stream, their.Consumer, until)
	must(t, err)
	must(t, f.Prepare(t.Context()))
	f.keep(copyTo(broker.PlaceRetry, "retry", nil), copyTo(broker.PlaceReady, "redriven", nil))
	ready := f.read(broker.LaneReady, 2)
	for range 2 {
		ready.next()
		equal(t, "it came during the pause", time.Now().Before(until), false)
	}
}

func TestOwnStreamsArePlacedAsTheUsersIs(t *testing.T) {
	t.Parallel()
	placement := &jetstream.Placement{Cluster: "test"}
	their := withStream(t, startCluster(t), func(s *jetstream.StreamConfig) { s.Placement = placement }, jetstream.ConsumerConfig{})
	f := prepared(t, their, config.Storage{})
	for _, r := range roles {
		equal(t, "placement", f.info(f.streams[r].name).Config.Placement, placement)
	}
}

func TestAServersLimitOnTheDuplicateWindowIsKept(t *testing.T) {
	t.Parallel()
	their := testbroker.StartNATS(t, `jetstream {limits {duplicate_window: "60s"}}`).NewQueue(t)
	for _, storage := range []config.Storage{{}, {DeadLetterTTL: 30 * time.Second, MaxBytes: 1 << 20}} {
		f := prepared(t, their, storage)
		f.keep(copyTo(broker.PlaceRetry, "r", nil), copyTo(broker.PlaceDead, "d", nil))
		must(t, f.Append(t.Context(), broker.AuditActions, [][]byte{[]byte("did")}))
		f.awaitCounts(broker.Counts{Retrying: 1, Dead: 1})
	}
}

func TestEachQueuesRetentionIsInForce(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	other := their.Sibling(t)
	maxAge := func(f *fixture) time.Duration { return f.info(f.streams[roleDead].name).Config.MaxAge }
	storage := config.Storage{DeadLetterTTL: time.Hour, Retention: []config.Retention{{Queue: their.Name, DeadLetterTTL: time.Minute}}}
	equal(t, "its own", maxAge(prepared(t, their, storage)), time.Minute)
	equal(t, "the default", maxAge(prepared(t, other, storage)), time.Hour)

	command := newFixture(t, their, config.Storage{})
	must(t, command.js.DeleteStream(t.Context(), command.streams[roleLine].name))
	command.keep(copyTo(broker.PlaceReady, "redriven", nil))
	equal(t, "after a command that has no configuration", maxAge(command), time.Minute)
	storage.Retention[0].DeadLetterTTL = 0
	equal(t, "for ever", maxAge(prepared(t, their, storage)), 0)
}
