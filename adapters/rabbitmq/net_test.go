package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/internal/wait"
)

var catchAlls = map[string]string{
	"delivery-limit":   `{"delivery-limit": 5}`,
	"message-ttl":      `{"message-ttl": 300}`,
	"max-length":       `{"max-length": 10, "overflow": "drop-head"}`,
	"max-length-bytes": `{"max-length-bytes": 60, "overflow": "drop-head"}`,
	"all at once": `{"delivery-limit": 1, "message-ttl": 500, "max-length": 5, "overflow": "drop-head",
		"dead-letter-exchange": "nowhere", "dead-letter-routing-key": "nowhere", "dead-letter-strategy": "at-most-once"}`,
}

func underEachCatchAll(t *testing.T, test func(t *testing.T, p process)) {
	t.Parallel()
	for name, definition := range catchAlls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := testbroker.NewQueue(t, testbroker.Classic)
			user.Node.SetCatchAll(t, user.Prefix, definition)
			p := start(t, user)
			// Where the broker makes it impossible, check must say so.
			if strings.Contains(definition, "drop-head") && p.netMissesDropHead(t.Context()) {
				expect(t, "the caveat", p.warnsOf("drop-head"), true)
				return
			}
			expect(t, "the caveat", p.warnsOf("With no streams"), false)
			p.hasTTL = strings.Contains(definition, "message-ttl")
			test(t, p)
		})
	}
}

func (p process) warnsOf(text string) bool {
	findings, err := p.Review(p.t.Context())
	must(p.t, err)
	return strings.Contains(strings.Join(findings.Unverified, " "), text)
}

func TestNoCatchAllPolicyLosesADeadLetter(t *testing.T) {
	underEachCatchAll(t, func(t *testing.T, p process) {
		ids := p.keep(broker.PlaceDead, "d", 30, 0)
		if p.hasTTL {
			// A letter is in no count or list for the moment in which the broker hands it over.
			p.awaitDepth(p.name(roleDead), 0)
		}
		p.awaitCounts(broker.Counts{Dead: 30})
		for range 8 {
			expectAll(t, "the dead letters", sorted(p.command().letters()), sorted(ids))
		}
		command := p.command()
		if _, err := command.Retire(t.Context()); !errors.Is(err, broker.ErrInUse) {
			t.Fatalf("retiring gave %v, want a refusal", err)
		}
		must(t, command.Sweep(t.Context(), func(batch []broker.DeadLetter, remove broker.Remove) error {
			var doomed []int
			for i, letter := range batch {
				if letter.ID != ids[7] {
					doomed = append(doomed, i)
				}
			}
			return remove(t.Context(), doomed)
		}))
		expectAll(t, "those that were not removed", p.command().letters(), ids[7:8])
		p.awaitCounts(broker.Counts{Dead: 1})
	})
}

func TestNoCatchAllPolicyLosesOrHurriesARetry(t *testing.T) {
	underEachCatchAll(t, func(t *testing.T, p process) {
		const delay = 4 * time.Second
		p.keep(broker.PlaceRetry, "warm", 1, delay)
		p.drain(broker.LaneReady, 1, nil)
		stored := time.Now()
		ids := p.keep(broker.PlaceRetry, "r", 30, delay)
		came := p.drain(broker.LaneReady, len(ids), func(d broker.Delivery) {
			if waited := time.Since(stored); waited < delay-clockSlack {
				t.Errorf("%s came after %s", d.Message().ID, waited)
			}
			ledger, _ := d.Ledger()
			expect(t, "the attempts", ledger.Attempts, 3)
		})
		expectAll(t, "the retries", sorted(came), sorted(ids))
		p.awaitCounts(broker.Counts{})
	})
}

func TestNoCatchAllPolicyLosesWhatWaitsInLine(t *testing.T) {
	underEachCatchAll(t, func(t *testing.T, p process) {
		first, suspects := p.keep(broker.PlaceFirst, "f", 20, 0), p.keep(broker.PlaceSuspects, "s", 12, 0)
		ready := p.keep(broker.PlaceReady, "r", 20, 0)
		if p.hasTTL {
			p.awaitDepth(p.name(roleFirst), 0)
			p.awaitDepth(p.name(roleSuspects), 0)
		}
		p.awaitCounts(broker.Counts{Waiting: 52})
		for range 7 {
			var seen []string
			must(t, p.command().Line(t.Context(), func(w broker.Waiting) (bool, error) {
				seen = append(seen, w.ID)
				return false, w.Err
			}))
			expectAll(t, "the line", sorted(seen), sorted(first, suspects))
		}
		p.awaitCounts(broker.Counts{Waiting: 52})
		expectAll(t, "those first in line", sorted(p.drain(broker.LaneFirst, len(first), nil)), sorted(first))
		expectAll(t, "the suspects", sorted(p.drain(broker.LaneSuspects, len(suspects), nil)), sorted(suspects))
		expectAll(t, "those that were ready", sorted(p.drain(broker.LaneReady, len(ready), nil)), sorted(ready))
		p.awaitCounts(broker.Counts{})
	})
}

// Each batch that is taken back leaves a note in the net.
func TestWhatFallsElsewhereDoesNotSlowTheWayBackIntoLine(t *testing.T) {
	t.Parallel()
	const messages = 120
	user := testbroker.NewQueue(t, testbroker.Classic)
	user.Node.SetCatchAll(t, user.Prefix, `{"message-ttl": 1000}`)
	p := start(t, user)
	p.keep(broker.PlaceFirst, "f", messages, 0)
	p.awaitDepth(p.name(roleFirst), 0)
	var burying sync.WaitGroup
	defer burying.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	burying.Go(func() {
		for ; ctx.Err() == nil; wait.Sleep(ctx, refillPoll/2) {
			p.Store(ctx, []broker.Copy{{Place: broker.PlaceDead}})
		}
	})
	testbroker.Eventually(t, "dead letters to fall", func() bool { return p.net.refresh(ctx) == nil && p.net.fallsOf(roleDead) > 0 })

	arrived := make(arrivals, 2*messages)
	source := p.Source(broker.LaneFirst, arrived)
	defer source.Close()
	source.SetWindow(messages)
	for range messages {
		arrived.next(t).Ack()
	}
	notes := 0
	end, err := p.net.end(ctx)
	must(t, err)
	must(t, p.net.read(ctx, 0, end.offset, func(m stored) error {
		if m.RoutingKey == string(roleNet) {
			notes++
		}
		return nil
	}))
	if notes > messages/4 {
		t.Errorf("%d messages came back in %d batches", messages, notes)
	}
}

func TestNoCatchAllPolicyLosesARecordOrASwitch(t *testing.T) {
	underEachCatchAll(t, func(t *testing.T, p process) {
		must(t, p.SetSwitch(t.Context(), broker.SwitchDisabled, true))
		guarded := broker.Record{Key: broker.Key{Kind: broker.KindQueue, Queue: p.owner}}
		must(t, p.Records().Put(t.Context(), guarded))
		var want []string
		for _, value := range []string{"1", "2"} {
			want = nil
			for i := range 12 {
				must(t, p.Records().Put(t.Context(), p.record(strconv.Itoa(i), value)))
				want = append(want, fmt.Sprintf("%d=%s", i, value))
			}
		}
		must(t, p.Records().Delete(t.Context(), p.record("0", "").Key))
		for range 8 {
			command := p.command()
			expectAll(t, "the records", command.conversations(), sorted(want[1:]))
			queues, err := command.Records().List(t.Context(), broker.EveryQueue, broker.KindQueue)
			must(t, err)
			expect(t, "the guarded queues", len(queues), 1)
			expect(t, "disabled", command.isOn(broker.SwitchDisabled), true)
		}
	})
}

func TestAReaderOfRecordsKnowsWhetherAnyHasLeftTheirQueue(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	p := start(t, user)
	must(t, p.Records().Put(t.Context(), p.record("a", "1")))
	waits := func() bool {
		var sentinel bool
		must(t, p.command().browse(t.Context(), roleRecords, true, func(s *scan) error {
			defer func() { sentinel = s.sentinel }()
			return s.visitSmall(t.Context(), func(stored) {})
		}))
		return !sentinel
	}
	expect(t, "a reader waits for the net though nothing has fallen", waits(), false)
	user.Node.SetPolicy(t, p.name(roleRecords), `{"delivery-limit": 1}`)
	testbroker.Eventually(t, "a reader to miss the sentinel", waits)
	expectAll(t, "the records", p.command().conversations(), []string{"a=1"})
}

// With no overflow in the policy, a full queue of antidote's refuses what comes.
func TestABareLengthLimitHidesNoRetryAndBlocksNoRecord(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	user.Node.SetCatchAll(t, user.Prefix, `{"max-length": 5}`)
	p := connect(t, user, testStorage)
	var want []string
	for i := range 12 {
		must(t, p.Records().Put(t.Context(), p.record("a", strconv.Itoa(i))))
		want = []string{"a=" + strconv.Itoa(i)}
	}
	expectAll(t, "the records", p.conversations(), want)
	if p.netMissesDropHead(t.Context()) {
		return // There ready refuses too, as the manual says.
	}
	var ids []string
	for i := range 12 {
		ids = append(ids, p.keep(broker.PlaceRetry, strconv.Itoa(i), 1, time.Millisecond)...)
		p.command().awaitCounts(broker.Counts{Waiting: len(ids)})
	}
	expectAll(t, "the retries", sorted(p.drain(broker.LaneReady, len(ids), nil)), sorted(ids))
}

func TestAQueueWithTheLongestNameHasANet(t *testing.T) {
	t.Parallel()
	user := testbroker.Reserve(t, testbroker.Classic)
	user.Name = user.Prefix + "-" + strings.Repeat("q", 254-len(user.Prefix))
	user.Create(t)
	user.Node.SetCatchAll(t, user.Prefix+".", `{"delivery-limit": 1}`)
	p := start(t, user)
	ids := p.keep(broker.PlaceDead, "d", 2, 0)
	for range 4 {
		expectAll(t, "the dead letters", sorted(p.letters()), ids)
	}
}

// A stream converts what it stores, and fails on some headers.
func TestAnyMessageOutlastsAFallIntoTheNet(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	user.Node.SetCatchAll(t, user.Prefix, `{"message-ttl": 1}`)
	decimal := amqp.Decimal{Scale: 2, Value: 314}
	sent := []amqp.Publishing{
		{Headers: amqp.Table{"decimal": decimal, "nested": amqp.Table{"a": []any{decimal}}}},
		{Headers: amqp.Table{"x-list": []any{"a", int32(1)}, "x-table": amqp.Table{"a": nil}, "void": nil, "\xff": "\xff", "bytes": []byte{0, 255}}},
		{Headers: amqp.Table{"t": time.Unix(1, 0), "f": float32(1.5), "small": int8(-1), "big": int64(math.MinInt64), "u": uint32(7)}},
		{Headers: amqp.Table{"x-amqp-1.0-properties": "junk", "x-stream-offset": "junk", "x-routing-key": "net", "x-exchange": int32(1)}},
		{Headers: amqp.Table{"Antidote-Due": "99999999999999", "x-cc": "junk", "x-basic-type": int32(1)}, CorrelationId: "\xff", Priority: 200},
		{Type: "amqp-1.0", ContentType: "\xff", AppId: "\xff", ReplyTo: "\xff", Body: []byte("junk")},
		{Headers: amqp.Table{"large": strings.Repeat("x", 126<<10)}, Body: make([]byte, 3<<20)},
	}
	user.PublishAMQP(t, sent...)
	p := start(t, user)
	var originals []broker.Original
	p.drain(broker.LaneMain, len(sent), func(d broker.Delivery) { originals = append(originals, d.Original()) })
	all, _ := copies(broker.PlaceReady, "r", len(sent))
	for i := range all {
		all[i].Original = originals[i]
	}
	must(t, cmp.Or(p.Store(t.Context(), all)...))
	p.awaitDepth(p.name(roleReady), 0)
	p.awaitCounts(broker.Counts{Waiting: len(sent)})
	p.drain(broker.LaneReady, len(sent), func(d broker.Delivery) {
		got := d.Original()
		i := slices.IndexFunc(originals, func(o broker.Original) bool { return slices.Equal(o.Head, got.Head) && slices.Equal(o.Body, got.Body) })
		if i < 0 {
			t.Fatalf("a message has changed: %.200q", got.Head)
		}
		originals = slices.Delete(originals, i, i+1)
	})
}

func TestANoteInTheNetIsAStoredFormat(t *testing.T) {
	t.Parallel()
	n := &safetyNet{}
	for offset, entry := range [][2]string{{"net.dead", "a"}, {"dead", "b"}, {"net.dead", "c"}, {"net", `{"version":1,"id":"X","removed":[0]}`}} {
		m := stored{offset: int64(offset)}
		m.RoutingKey, m.Body = entry[0], []byte(entry[1])
		must(t, n.apply(m))
	}
	expect(t, "the letters", fmt.Sprint(n.offsets(roleDead, time.Time{})), "[1 2]")
	newer := stored{offset: 4}
	newer.RoutingKey, newer.Body = "net", []byte(`{"version":2,"removed":"reshaped"}`)
	if err := n.apply(newer); !errors.Is(err, broker.ErrNewer) {
		t.Fatalf("a newer note gives %v", err)
	}
}

func TestWithoutStreamsItMakesNoneAndSaysWhatItCannotEnsure(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	p := connect(t, user, config.Storage{NoStreams: true})
	expect(t, "the caveat", p.warnsOf("With no streams"), true)
	must(t, p.Prepare(t.Context()))
	letters, retries := p.keep(broker.PlaceDead, "d", 3, 0), p.keep(broker.PlaceRetry, "r", 3, time.Millisecond)
	expectAll(t, "the retries", p.drain(broker.LaneReady, 3, nil), retries)
	expectAll(t, "the dead letters", p.letters(), letters)
	for _, name := range user.Node.QueuesUnder(t, user.Prefix+".net") {
		t.Errorf("it made the stream %s", name)
	}
}

func TestAmazonMQIsKnownToHaveNoStreams(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]bool{"b-1.mq.eu-west-1.amazonaws.com": true, "b-1.mq.us-east-2.on.aws": true, "mq.example.com": false} {
		// Open does not connect.
		expect(t, host, openBroker(t, config.Broker{URLs: []string{"amqps://" + host}}).(*vhost).noStreams.Load(), want)
	}
}

func TestARefusalOfStreamsIsToldFromOthers(t *testing.T) {
	t.Parallel()
	for reason, want := range map[string]bool{
		"INTERNAL_ERROR - Cannot declare a queue 'q' on node 'n': the corresponding feature flag is disabled": true,
		"PRECONDITION_FAILED - invalid arg 'x-queue-type' for queue 'q'":                                      true,
		"PRECONDITION_FAILED - cannot declare queue 'q': queue limit in vhost '/' (3) is reached":             false,
		"ACCESS_REFUSED - configure access to queue 'q' in vhost '/' refused for user 'u'":                    false,
		"INTERNAL_ERROR - Cannot declare a queue 'q' on node 'n': timeout":                                    false,
	} {
		expect(t, reason, saysNoStreams(&amqp.Error{Reason: reason}), want)
	}
}
