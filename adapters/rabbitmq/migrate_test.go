package rabbitmq

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/content"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// format1Site has a queue's places as format 1 lays them out. The black-box tests have that release itself make them.
type format1Site struct {
	process
	queues []string // all that the migration deletes
}

func newFormat1Site(t *testing.T) *format1Site {
	t.Parallel()
	s := &format1Site{process: connect(t, testbroker.NewQueue(t, testbroker.Classic), testStorage)}
	declare := func(name string, args amqp.Table) {
		args["x-queue-type"], args["x-delivery-limit"] = "quorum", int32(math.MaxInt32)
		_, err := s.user.AMQP(t).QueueDeclare(name, true, false, false, false, args)
		must(t, err)
	}
	for _, job := range []string{"first", "suspects", "disabled", "handling-off", "retry.3600000"} {
		s.queues = append(s.queues, s.names.of(job, s.owner))
		declare(s.names.of(job, s.owner), amqp.Table{})
	}
	declare(s.name(roleDead), amqp.Table{"x-message-ttl": int64(3_600_000)})
	declare(s.format1Records(), amqp.Table{})
	s.put(broker.Record{Key: broker.Key{Kind: kindDelay, Queue: s.owner, Item: "3600000"}})
	return s
}

func (s *format1Site) send(queue string, messages ...amqp.Publishing) {
	direct := *s.user
	direct.Exchange, direct.Subject = "", queue
	direct.PublishAMQP(s.t, messages...)
}

func (s *format1Site) put(r broker.Record) {
	sealed, err := envelope.SealEntry(envelope.Entry{Record: r})
	must(s.t, err)
	s.send(s.format1Records(), amqp.Publishing{Body: sealed})
}

func (s *format1Site) plant(queue string, place broker.Place, name string, n int) []string {
	all, ids := copies(place, name, n)
	var messages []amqp.Publishing
	for _, c := range all {
		p, err := content.Pack(s.owner, c, maxFrame)
		must(s.t, err)
		messages = append(messages, p)
	}
	s.send(queue, messages...)
	return ids
}

func (s *format1Site) migrator() process {
	p := s.command()
	p.migrationQuiet = time.Second
	must(s.t, p.Prepare(s.t.Context()))
	return p
}

func TestTheMigrationKeepsAllAndThenTrustsNoState(t *testing.T) {
	s := newFormat1Site(t)
	letters := s.plant(s.name(roleDead), broker.PlaceDead, "d", 40)
	first := s.plant(s.queues[0], broker.PlaceFirst, "f", 5)
	s.plant(s.queues[1], broker.PlaceSuspects, "s", 1)
	s.plant(s.queues[4], broker.PlaceRetry, "r", 2)
	back := s.plant(s.owner, broker.PlaceReady, "back", 2)
	s.send(s.format1Marker(broker.SwitchHandlingOff), amqp.Publishing{})
	s.put(s.record("a", "1"))
	whole := broker.Counts{Waiting: 8, Retrying: 2, Dead: 40}
	s.awaitCounts(whole)

	// A replica of format 1 is a consumer of its line, even if it is too slow to answer.
	p := s.migrator()
	older := s.user.AMQP(t)
	_, err := older.Consume(s.queues[0], "", false, false, false, false, nil)
	must(t, err)
	letters = append(letters, p.keep(broker.PlaceDead, "new", 2, 0)...)
	must(t, p.Records().Put(t.Context(), p.record("b", "2")))
	old, err := p.readFormat1Records(t.Context())
	must(t, err)
	expect(t, "the record where format 1 reads it", string(old[p.record("b", "").Key].Value), "2")
	must(t, older.Close())

	// It cannot end while a retry of format 1 may be in the user's queue.
	testbroker.Eventually(t, "the dead letters' queue to be made again", func() bool {
		expectAll(t, "the dead letters meanwhile", sorted(s.command().letters()), sorted(letters))
		found, _ := s.command().stateOf(t.Context(), roleDead)
		return found == present
	})
	p.awaitDepth(p.name(roleDead), len(letters))
	expectAll(t, "the retries in the user's queue", p.drain(broker.LaneMain, 2, func(d broker.Delivery) {
		ledger, _ := d.Ledger()
		expect(t, "its attempts and routing key", [2]any{ledger.Attempts, d.Message().Subject}, [2]any{3, "order.placed"})
	}), back)
	p.awaitGone(s.queues...)

	later := s.command()
	later.awaitCounts(broker.Counts{Waiting: 6, Retrying: 2, Dead: 42})
	expectAll(t, "the dead letters", later.letters(), letters)
	expectAll(t, "the records", later.conversations(), []string{"a=1", "b=2"})
	expect(t, "the switch", later.isOn(broker.SwitchHandlingOff), true)
	expectAll(t, "those first in line", p.drain(broker.LaneFirst, 5, nil), first)

	testbroker.Eventually(t, "the trust to end", func() bool { return !p.migration.open.Load() })
	s.plant(s.owner, broker.PlaceReady, "forged", 1)
	p.drain(broker.LaneMain, 1, func(d broker.Delivery) {
		_, trusted := d.Ledger()
		expect(t, "forged state, and the routing key", [2]any{trusted, d.Message().Subject}, [2]any{false, s.owner})
	})

	s.user.Node.SetCatchAll(t, s.user.Prefix, `{"delivery-limit": 1}`)
	for range 4 {
		expectAll(t, "the dead letters under a policy", sorted(later.letters()), sorted(letters))
	}
}

func TestRetireKeepsARetryQueueOfFormat1ThatMayHideMessages(t *testing.T) {
	s := newFormat1Site(t)
	s.plant(s.queues[0], broker.PlaceFirst, "f", 1)
	if _, err := s.Retire(t.Context()); !errors.Is(err, broker.ErrInUse) {
		t.Fatalf("retiring gave %v, want a refusal", err)
	}
	must(t, s.Line(t.Context(), func(broker.Waiting) (bool, error) { return true, nil }))
	s.user.Delete(t)
	retired, err := s.Retire(t.Context())
	must(t, err)
	expect(t, "it keeps the retry queue", slices.Equal(retired.Kept, quorumQueues(s.queues[4])), true)
	s.awaitDepth(s.queues[4], 0)

	s.user.Create(t)
	_, err = s.Retire(t.Context())
	must(t, err)
	s.awaitGone(append(s.queues, s.name(roleDead), s.name(roleFirst), s.name(roleNet))...)
}
