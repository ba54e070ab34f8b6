package jetstream

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAConsumersLimitsOnPullsAreKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]jetstream.ConsumerConfig{
		"batch":    {MaxRequestBatch: 2},
		"expiry":   {MaxRequestExpires: 100 * time.Millisecond},
		"waiting":  {MaxWaiting: 1},
		"bytes":    {MaxRequestMaxBytes: 1024},
		"pending":  {MaxAckPending: 1},
		"overflow": {PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"g"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepared(t, withConsumer(t, newQueueOn(t), c), config.Storage{})
			f.their.Publish(t, make([]testbroker.Message, 50)...)
			main := f.read(broker.LaneMain, 16)
			for i := range 50 {
				d := main.next()
				equal(t, "id", d.Message().ID, f.their.Stream+":"+strconv.Itoa(i+1))
				d.Ack()
			}
		})
	}
}

func TestAConsumerIsKeptAliveOnlyWhileAntidoteStopsIt(t *testing.T) {
	t.Parallel()
	const threshold = 5 * time.Second
	for name, atFirst := range map[string]time.Duration{"made with a threshold": threshold, "given one later": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := prepared(t, newQueueOn(t), config.Storage{})
			withConsumer(t, f.their, jetstream.ConsumerConfig{InactiveThreshold: atFirst})
			f.their.Publish(t, testbroker.Message{ID: "waiting"})
			_, err := f.js.UpdateConsumer(t.Context(), f.their.Stream,
				jetstream.ConsumerConfig{Durable: f.their.Consumer, FilterSubject: f.their.Subject, InactiveThreshold: threshold})
			must(t, err)
			f.KeepAlive(true)
			main := f.read(broker.LaneMain, 0)
			f.read(broker.LaneReady, 0)

			control := withConsumer(t, f.their.Sibling(t), jetstream.ConsumerConfig{InactiveThreshold: threshold + 2*time.Second})
			testbroker.Eventually(t, "an unguarded consumer to be deleted", func() bool {
				_, err := f.js.Consumer(t.Context(), control.Stream, control.Consumer)
				return missing(err)
			})
			f.awaitCounts(broker.Counts{Waiting: 1})
			main.SetWindow(1)
			d := main.next()
			equal(t, "redelivered", d.Redelivered(), false)

			main.SetWindow(0)
			d.Ack()
			f.KeepAlive(false)
			testbroker.Eventually(t, "the abandoned consumer to be deleted", func() bool {
				_, err := f.Counts(t.Context())
				return errors.Is(err, broker.ErrNoQueue)
			})
		})
	}
}

func TestHeadersThatSteerTheServerDoNotSteerACopy(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	f.their.PublishNATS(t, &nats.Msg{Header: nats.Header{
		"Nats-Expected-Stream": {f.their.Stream}, "Nats-Expected-Last-Sequence": {"0"}, "Nats-Msg-Id": {"a"}, "Nats-TTL": {"1h"},
	}})
	d := f.read(broker.LaneMain, 1).next()
	for _, id := range []string{"one", "two"} {
		c := copyTo(broker.PlaceDead, id, nil)
		c.Original = d.Original()
		f.keep(c)
	}
	letters := f.letters()
	equal(t, "dead letters", len(letters), 2)
	equal(t, "headers", letters[1].Message.Headers, d.Message().Headers)
}

func TestHeadersThatTheClientCannotParseAreKept(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	const block = "NATS/1.0\r\nTenant: acme\r\nno colon\r\n\r\n"
	producer, err := net.Dial("tcp", f.their.Addr())
	must(t, err)
	defer producer.Close()
	_, err = fmt.Fprintf(producer, "CONNECT {\"headers\":true}\r\nHPUB %s %d %d\r\n%sbody\r\n", f.their.Subject, len(block), len(block)+4, block)
	must(t, err)

	d := f.read(broker.LaneMain, 1).next()
	equal(t, "headers", d.Message().Headers, []broker.Field{{Name: "Tenant", Text: "acme"}})
	equal(t, "body", string(d.Message().Body), "body")
	h, err := decodeHead(d.Original().Head)
	must(t, err)
	equal(t, "the block that a copy keeps", string(h.block), block)
}

func TestAllOutlastsARestartOfTheServer(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	f.their.Publish(t, testbroker.Message{ID: "held"})
	main, ready := f.read(broker.LaneMain, 1), f.read(broker.LaneReady, 0)
	held := main.next()
	f.keep(copyTo(broker.PlaceRetry, "r", []byte("retried")), copyTo(broker.PlaceDead, "d", nil))
	must(t, f.SetSwitch(t.Context(), broker.SwitchDisabled, true))

	f.their.Server.Restart(t)
	held.Ack()
	ready.SetWindow(1)
	f.their.Publish(t, testbroker.Message{ID: "later"})
	d := main.next()
	// The ack may have gone down with the connection.
	for ; d.Message().ID == "held"; d = main.next() {
		d.Ack()
	}
	equal(t, "id", d.Message().ID, "later")
	equal(t, "body", string(ready.next().Message().Body), "retried")
	equal(t, "dead letters", len(f.letters()), 1)
	on, err := f.Switch(t.Context(), broker.SwitchDisabled)
	must(t, err)
	equal(t, "disabled", on, true)
}

func TestDeletedStreamsAreMadeAgain(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	ready, line := f.read(broker.LaneReady, 1), f.read(broker.LaneFirst, 1)
	for _, round := range []string{"before", "after"} {
		body := []byte(round)
		f.keep(copyTo(broker.PlaceFirst, "f"+round, body), copyTo(broker.PlaceRetry, "r"+round, body), copyTo(broker.PlaceDead, "d"+round, body))
		for _, d := range []broker.Delivery{ready.next(), line.next()} {
			equal(t, "body", d.Message().Body, body)
			d.Ack()
		}
		f.awaitCounts(broker.Counts{Dead: 1})
		for _, r := range roles {
			must(t, f.js.DeleteStream(t.Context(), f.streams[r].name))
		}
	}
}
