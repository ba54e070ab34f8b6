package relay_test

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const endedLine = "ended an app's connection"

// rawClient sends the bytes that no library would.
type rawClient struct {
	*net.TCPConn
	t      *testing.T
	frames *wire.Reader
}

func (f *fixture) connectRaw() *rawClient {
	conn, err := net.Dial("tcp", f.config.Listen)
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	must(f.t, conn.SetDeadline(time.Now().Add(2*testbroker.Patience)))
	return &rawClient{TCPConn: conn.(*net.TCPConn), t: f.t, frames: wire.NewReader(conn)}
}

// logInRaw returns a client with channel 1 open, and frames of up to 8192 bytes.
func (f *fixture) logInRaw(heartbeat byte) *rawClient {
	c := f.connectRaw()
	c.send(wire.ProtocolHeader)
	c.await(wire.ConnectionStart)
	c.startOk("PLAIN", "\x00guest\x00guest")
	c.await(wire.ConnectionTune)
	c.method(0, wire.ConnectionTuneOk, 0, 9, 0, 0, 0x20, 0, 0, heartbeat)
	c.method(0, wire.ConnectionOpen, 1, '/', 0, 0)
	c.await(wire.ConnectionOpenOk)
	c.method(1, wire.ChannelOpen, 0)
	c.await(wire.ChannelOpenOk)
	return c
}

func (c *rawClient) send(data string) {
	c.t.Helper()
	_, err := io.WriteString(c, data)
	must(c.t, err)
}

func (c *rawClient) method(channel uint16, m wire.Method, arguments ...byte) {
	c.t.Helper()
	c.send(string(wire.AppendMethod(nil, channel, m, arguments...)))
}

func (c *rawClient) startOk(mechanism, response string) {
	arguments := wire.AppendLongString(wire.AppendShortString(make([]byte, 4), mechanism), response)
	c.method(0, wire.ConnectionStartOk, wire.AppendShortString(arguments, "en_US")...)
}

// await passes over content and heartbeats, but no other method.
func (c *rawClient) await(want wire.Method) wire.Decoder {
	c.t.Helper()
	for {
		frame, err := c.frames.Next(wire.MaxFrame)
		must(c.t, err)
		if method, d := frame.Method(); method == want {
			return d
		} else if method != 0 {
			c.t.Fatalf("got %q, want method %#x", frame, want)
		}
	}
}

func (c *rawClient) awaitClose(code uint16, text string) {
	c.t.Helper()
	d := c.await(wire.ConnectionClose)
	if m := d.Close(); m.Code != code || !strings.Contains(m.Text, text) {
		c.t.Errorf("closed with %+v, want %d and %q", m, code, text)
	}
	expect(c.t, "what follows", c.rest(), "")
}

func (c *rawClient) rest() string {
	c.t.Helper()
	rest, err := io.ReadAll(c.frames)
	must(c.t, err)
	return string(rest)
}

func TestBadInputEndsOnlyItsOwnConnection(t *testing.T) {
	f := classic(t, "")
	bystander := f.consume(f.channel(), 1)

	for protocol, opening := range map[string]string{
		"another protocol": "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
		"AMQP 1.0":         "AMQP\x03\x01\x00\x00",
		"TLS":              "\x16\x03\x01\x02\x00\x01\x00\x01\xfc",
	} {
		c := f.connectRaw()
		c.send(opening)
		expect(t, "the answer to "+protocol, c.rest(), wire.ProtocolHeader)
		f.awaitLog(endedLine, "speaks "+protocol)
	}
	for reason, frame := range map[string]string{
		"over the limit of 8200": "\x03\x00\x01\xff\xff\xff\xff",
		"unknown frame type 9":   "\x09\x00\x01\x00\x00\x00\x00\xce",
		"does not end where":     "\x03\x00\x01\x00\x00\x00\x01x\x00",
		"middle of a frame":      "\x03\x00\x01\x00\x00\x01\x00abc",
		"runs past its end":      string(wire.AppendMethod(nil, 1, wire.BasicConsume, 0, 0, 200)),
	} {
		c := f.logInRaw(0)
		c.send(frame)
		must(t, c.CloseWrite())
		c.awaitClose(amqp.FrameError, reason)
		f.awaitLog(endedLine, reason)
	}

	f.publish("a")
	take(t, bystander, "a")
}

func TestClientThatStallsInTheHandshakeIsDropped(t *testing.T) {
	f := classic(t, "")
	silent, greeted := f.connectRaw(), f.connectRaw()
	greeted.send(wire.ProtocolHeader)
	greeted.await(wire.ConnectionStart)
	expect(t, "the answer to silence", silent.rest(), "")
	expect(t, "the answer to no login", greeted.rest(), "")
	f.awaitLog(endedLine, "did not log in within 10s")
}

func TestClientThatStopsReadingIsDroppedInBoundedMemory(t *testing.T) {
	const n = 400
	f := classic(t, "")
	c := f.logInRaw(0)
	c.send(string(wire.Consume{Queue: f.Name}.Append(nil, 1)))
	c.await(wire.BasicConsumeOk)
	f.publish("a")
	c.await(wire.BasicDeliver)

	bulk := make([]amqp.Publishing, n)
	for i := range bulk {
		bulk[i].Body = make([]byte, 256<<10)
	}
	f.PublishAMQP(t, bulk...)
	f.awaitLog(endedLine, "has not read its connection for 30s")
	f.awaitCounts(broker.Counts{Waiting: n + 1})
	if taken := f.metric(`attempts_total{outcome="loss"`); taken > n/4 {
		t.Errorf("the relay took %d of %d messages for an app that read none", taken, n)
	}
}

// A client sends no heartbeat while it sends anything else.
func TestFramesThatTheRelayKeepsStillCountAsHeartbeats(t *testing.T) {
	f := classic(t, "--receive-retry-count=1000")
	f.publish("a")
	must(t, get(t, f.channel(), f.Name, "a").Ack(false))
	f.publish("b")
	const heartbeat = 2
	c := f.logInRaw(heartbeat)
	c.send(string(wire.Consume{Queue: f.Name}.Append(nil, 1)))
	c.await(wire.BasicConsumeOk)
	for tag, began := uint64(1), time.Now(); time.Since(began) < 4*heartbeat*time.Second; tag++ {
		c.await(wire.BasicDeliver)
		time.Sleep(200 * time.Millisecond)
		c.method(1, wire.BasicReject, append(binary.BigEndian.AppendUint64(nil, tag), 1)...)
	}
	// Once it does fall silent, the broker notices.
	c.await(wire.BasicDeliver)
	if !strings.Contains(c.rest(), wire.Heartbeat) {
		t.Error("the broker's heartbeats did not arrive")
	}
}

func TestAnAppIsHungUpOnWhenTheBrokerGoesSilent(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.Classic)
	proxy, proxied := testbroker.NewProxy(t, q.Addr()), *q
	proxied.URL = q.Via(proxy)
	f := start(t, &proxied, "")
	c := f.logInRaw(1)
	proxy.Silence()
	c.rest()
	f.awaitLog(endedLine, "has sent nothing for 2s")
	proxy.Cut()
}

func TestStoppingTellsTheApp(t *testing.T) {
	f := classic(t, "")
	c := f.logInRaw(0)
	go f.stop()
	c.awaitClose(amqp.ConnectionForced, "antidote is stopping")
}
