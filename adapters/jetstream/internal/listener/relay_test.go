package listener_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

func TestCoreNATSAndTheStoresPassThrough(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	js, ctx := p.jetStream(), t.Context()
	conn := js.Conn()
	got(conn.QueueSubscribe("echo.*", "workers", func(m *nats.Msg) { _ = m.Respond(m.Data) }))(t)
	largest := bytes.Repeat([]byte("\r\n"), int(conn.MaxPayload()/2))
	if answer := got(conn.Request("echo.1", largest, testbroker.Patience))(t); !bytes.Equal(answer.Data, largest) {
		t.Error("the largest message came back changed")
	}

	kv := got(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "prices"}))(t)
	got(kv.PutString(ctx, "tea", "3"))(t)
	equal(t, "watched value", string((<-got(kv.WatchAll(ctx))(t).Updates()).Value()), "3")

	objects, large := got(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "scans"}))(t), bytes.Repeat(largest, 3)
	got(objects.PutBytes(ctx, "invoice", large))(t)
	if !bytes.Equal(got(objects.GetBytes(ctx, "invoice"))(t), large) {
		t.Error("the object came back changed")
	}

	p.publish("a")
	ordered := got(js.OrderedConsumer(ctx, p.Stream, jetstream.OrderedConsumerConfig{}))(t)
	equal(t, "ordered message", string(got(ordered.Next())(t).Data()), "a")
}

func TestWhatAnAppSendsBeforeItHangsUpArrives(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	app := p.socket()
	got(io.WriteString(app, "CONNECT {}\r\n"+strings.Repeat("PUB "+p.Subject+" 2\r\nhi\r\n", 1000)))(t)
	must(t, app.(interface{ CloseWrite() error }).CloseWrite())
	testbroker.Eventually(t, "every message", func() bool { return p.Depth(t) == 1000 })
}

// bounce fails a message more often than a guard would allow.
func bounce(app *puller) {
	app.t.Helper()
	for n := range uint64(6) {
		m := app.ask("1").expect("a", n+1)
		equal(app.t, "attempt header", m.Header.Get("Antidote-Attempt"), "")
		say(app.t, app.conn, m, "-NAK")
	}
	say(app.t, app.conn, app.ask("1").expect("a", 7), "+ACK")
}

func (p *pod) expectNothingCreated() {
	p.t.Helper()
	equal(p.t, "streams", got(p.JetStream(p.t).AccountInfo(p.t.Context()))(p.t).Streams, 1)
}

func TestConsumersThatCannotBeGuardedPassThrough(t *testing.T) {
	t.Parallel()
	for why, tune := range map[string]func(*jetstream.ConsumerConfig){
		"want explicit acks": func(c *jetstream.ConsumerConfig) { c.AckPolicy = jetstream.AckAllPolicy },
		"it is ephemeral":    func(c *jetstream.ConsumerConfig) { c.Name, c.Durable, c.InactiveThreshold = c.Durable, "", c.AckWait },
	} {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			p := start(t, newQueue(t, nil, tune), nil)
			p.publish("a")
			bounce(p.puller())
			equal(t, "lines that say why", strings.Count(p.log(), why), 1)
			p.expectNothingCreated()
		})
	}
}

func TestAConsumerThatIsNotListedPassesThrough(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), func(c *config.Config) { c.Queues = []config.Queue{{Name: "OTHER.one", Policy: c.Policy}} })
	p.publish("a")
	bounce(p.puller())
	p.awaitLog("does not list it")
}

func TestObservingChangesNothingAndCountsAcks(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), func(c *config.Config) { c.Observe = true })
	p.publish("a")
	bounce(p.puller())
	p.expectNothingCreated()
	p.awaitLog("would dead-letter the message")

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + p.http + "/metrics")
	must(t, err)
	defer response.Body.Close()
	page := string(got(io.ReadAll(response.Body))(t))
	for outcome, n := range map[string]int{"failure": 6, "success": 1} {
		if want := fmt.Sprintf("antidote_observed_attempts_total{outcome=%q,queue=%q} %d\n", outcome, p.Name, n); !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestObservingKnowsAMessagesSubjectAndHeaders(t *testing.T) {
	t.Parallel()
	q := newQueue(t, nil, nil)
	p := start(t, q, func(c *config.Config) {
		c.Observe = true
		c.Policy.Rules = []policy.Rule{{
			Subject: regexp.MustCompile("^" + regexp.QuoteMeta(q.Subject) + "$"),
			Headers: map[string]*regexp.Regexp{"tenant": regexp.MustCompile("^north$")}, Then: policy.ThenAck,
		}}
	})
	p.Publish(t, testbroker.Message{ID: "a", Body: []byte("a"), Headers: map[string]string{"Tenant": "north"}})
	app := p.puller().ask("1")
	say(t, app.conn, app.next(), "-NAK")
	p.awaitLog("would ack the message")
}

func TestAVerboseClientWithoutHeadersOrAStandingInbox(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	p.publish("a", "b")
	app := p.socket()
	lines := bufio.NewScanner(app)
	// exchange returns the first word of each line up to the last that is awaited, and that line.
	exchange := func(input, last string) (words []string, line string) {
		t.Helper()
		got(io.WriteString(app, input))(t)
		for !strings.HasPrefix(line, last) && lines.Scan() {
			line = lines.Text()
			word, _, _ := strings.Cut(line, " ")
			if word != "INFO" && word != "PING" {
				words = append(words, word)
			}
		}
		return words, line
	}
	words, _ := exchange("CONNECT {}\r\nSUB in 1\r\nUNSUB 1 1\r\nPING\r\n", "PONG")
	equal(t, "answers", words, []string{"+OK", "+OK", "+OK", "PONG"})

	first, line := exchange("PUB $JS.API.CONSUMER.MSG.NEXT."+p.Name+" in 1\r\n2\r\n", "MSG")
	second, _ := exchange("PUB "+strings.Fields(line)[3]+" 0\r\n\r\nPUB in 1\r\nx\r\nPING\r\n", "PONG")
	said := strings.Join(append(first, second...), " ")
	equal(t, "+OKs", strings.Count(said, "+OK"), 3)
	equal(t, "all else", strings.ReplaceAll(said, "+OK ", ""), "MSG a PONG")
	p.puller().ask("1").expect("b", 1)
}

func TestBadInputEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	bystander := p.puller().ask("1")
	for input, reason := range map[string]string{
		"AMQP\x00\x00\x09\x01":                 "want the NATS client protocol",
		"\x16\x03\x01\x02\x00":                 "does not speak TLS",
		"CONNECT {}\r\nPUB a 99999999\r\n":     "Maximum Payload Violation",
		"CONNECT {}\r\nPUB a 1\r\n" + password: "stated size",
		"SUB " + strings.Repeat("a", 1<<20):    "Maximum Control Line Exceeded",
		"":                                     "sent no CONNECT",
	} {
		app := p.socket()
		got(io.WriteString(app, input))(t)
		if said := string(got(io.ReadAll(app))(t)); !strings.Contains(said, "-ERR") || !strings.Contains(said, reason) {
			t.Errorf("after %.30q the listener said %q", input, said)
		}
		must(t, app.Close())
		p.awaitLog(reason)
	}
	if strings.Contains(p.log(), password) {
		t.Error("the log quotes the input")
	}
	p.publish("a")
	bystander.expect("a", 1)
}

func TestAnAppIsToldWhenTheServerIsAway(t *testing.T) {
	t.Parallel()
	p := start(t, newQueue(t, nil, nil), nil)
	conn := p.connect()
	p.Server.Stop()
	testbroker.Eventually(t, "the app's connection to end", conn.IsClosed)
	if said := string(got(io.ReadAll(p.socket()))(t)); !strings.Contains(said, "-ERR 'antidote cannot relay the connection: connecting to") {
		t.Errorf("the listener said %q", said)
	}
	p.Server.Start(t)
	p.publish("a")
	p.puller().ask("1").expect("a", 1)
}

func TestAnAppIsHungUpOnWhenTheServerGoesSilent(t *testing.T) {
	t.Parallel()
	q := newQueue(t, nil, nil)
	proxy := testbroker.NewProxy(t, strings.TrimPrefix(q.URL, "nats://"))
	p := start(t, q, func(c *config.Config) { c.Broker.URLs = []string{"nats://" + proxy.Addr} })
	silenced := p.connect()
	proxy.Silence()

	idle := p.socket()
	got(io.WriteString(idle, "CONNECT {}\r\n"))(t)
	testbroker.Eventually(t, "the app's connection to end", silenced.IsClosed)
	p.awaitLog("does not answer a ping")

	// The other has been as quiet, and has seen nothing of the listener's pings.
	got(io.WriteString(idle, "SUB in 1\r\nPUB in 3\r\nend\r\n"))(t)
	lines := bufio.NewScanner(idle)
	for lines.Scan() && lines.Text() != "end" {
		if lines.Text() == "PONG" {
			t.Error("the app got a PONG that it did not ask for")
		}
	}
	equal(t, "the last line", lines.Text(), "end")
}
