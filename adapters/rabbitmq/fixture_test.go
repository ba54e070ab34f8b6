package rabbitmq

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap/zaptest"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
)

// process is what one sidecar or command has of a test's queue.
type process struct {
	*queue
	t      *testing.T
	user   *testbroker.Queue
	hasTTL bool // a policy lets antidote's messages expire
}

// connect opens a process that has prepared nothing, as a command does.
func connect(t *testing.T, user *testbroker.Queue, storage config.Storage) process {
	t.Helper()
	b, err := Open(config.Broker{URLs: strings.Split(user.URL, ","), Prefix: user.Prefix}, storage, zaptest.NewLogger(t))
	must(t, err)
	t.Cleanup(b.Close)
	return process{queue: b.(*vhost).queue(user.Name), t: t, user: user}
}

// start opens a process that guards the queue, as a sidecar does.
func start(t *testing.T, user *testbroker.Queue) process {
	t.Helper()
	p := connect(t, user, config.Storage{})
	must(t, p.Prepare(t.Context()))
	return p
}

func (p process) command() process { return connect(p.t, p.user, config.Storage{}) }

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func expectAll(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// copies returns n whose ids and bodies are name-0 and so on, and those ids.
func copies(place broker.Place, name string, n int) (all []broker.Copy, ids []string) {
	for i := range n {
		id := name + "-" + strconv.Itoa(i)
		var properties wire.Properties
		properties[wire.MessageID] = []byte(id)
		head := properties.Append(wire.AppendShortString(wire.AppendShortString(nil, "shop"), "order.placed"))
		c := broker.Copy{ID: id, Place: place, Ledger: policy.Ledger{Attempts: 3}, Original: broker.Original{Head: head, Body: []byte(id)}}
		if place == broker.PlaceDead {
			c.Death = &broker.Death{Reason: policy.Exhausted, Time: time.Now()}
		}
		all, ids = append(all, c), append(ids, id)
	}
	return all, ids
}

// keep stores copies, and returns their ids.
func (p process) keep(place broker.Place, name string, n int, delay time.Duration) []string {
	p.t.Helper()
	all, ids := copies(place, name, n)
	for i := range all {
		all[i].Delay = delay
	}
	must(p.t, cmp.Or(p.Store(p.t.Context(), all)...))
	return ids
}

func (p process) letters() (ids []string) {
	p.t.Helper()
	must(p.t, p.DeadLetters(p.t.Context(), func(letter broker.DeadLetter) error {
		if letter.Err == nil && string(letter.Message.Body) != letter.ID {
			return fmt.Errorf("the letter %s has the body %q", letter.ID, letter.Message.Body)
		}
		ids = append(ids, letter.ID)
		return letter.Err
	}))
	return ids
}

func (p process) awaitCounts(want broker.Counts) {
	p.t.Helper()
	testbroker.Await(p.t, func() error {
		got, err := p.Counts(p.t.Context())
		if err == nil && got != want {
			return fmt.Errorf("the counts are %+v, want %+v", got, want)
		}
		return err
	})
}

// awaitDepth waits for the broker's own count of a queue.
func (p process) awaitDepth(name string, want int) {
	p.t.Helper()
	testbroker.Await(p.t, func() error {
		found, err := p.count(p.t.Context(), name)
		if err == nil && found.Messages != want {
			return fmt.Errorf("%s holds %d, want %d", name, found.Messages, want)
		}
		return err
	})
}

func (p process) awaitGone(names ...string) {
	p.t.Helper()
	testbroker.Eventually(p.t, "the queues to be deleted", func() bool {
		return !slices.ContainsFunc(p.user.Node.QueuesUnder(p.t, ""), func(name string) bool { return slices.Contains(names, name) })
	})
}

// drain reads and acks n messages of a lane.
func (p process) drain(lane broker.Lane, n int, check func(broker.Delivery)) (ids []string) {
	p.t.Helper()
	arrived := make(arrivals, n+16)
	source := p.Source(lane, arrived)
	defer source.Close()
	source.SetWindow(16)
	for len(ids) < n {
		select {
		case d := <-arrived:
			if ids = append(ids, d.Message().ID); check != nil {
				check(d)
			}
			d.Ack()
		case <-time.After(testbroker.Patience):
			p.t.Fatalf("only %q came", ids)
		}
	}
	return ids
}

func (p process) isOn(s broker.Switch) bool {
	p.t.Helper()
	on, err := p.Switch(p.t.Context(), s)
	must(p.t, err)
	return on
}

func (p process) record(item, value string) broker.Record {
	return broker.Record{Key: broker.Key{Kind: broker.KindConversation, Queue: p.owner, Item: item}, Value: []byte(value)}
}

// conversations lists those records as item=value.
func (p process) conversations() (all []string) {
	p.t.Helper()
	list, err := p.Records().List(p.t.Context(), p.owner, broker.KindConversation)
	must(p.t, err)
	for _, r := range list {
		all = append(all, r.Item+"="+string(r.Value))
	}
	return sorted(all)
}

func sorted(all ...[]string) []string { return slices.Sorted(slices.Values(slices.Concat(all...))) }

func declareWith(t *testing.T, kind testbroker.Kind, args amqp.Table) *testbroker.Queue {
	user := testbroker.Reserve(t, kind)
	user.Arguments = args
	user.Create(t)
	return user
}

// connectAsNewUser connects with a login of its own, by which the broker tells its channels from those of other tests.
func connectAsNewUser(t *testing.T, user *testbroker.Queue) (process, testbroker.User) {
	t.Helper()
	login, direct := user.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: ".*"}), *user
	direct.URL = login.URL
	return connect(t, &direct, testStorage), login
}
