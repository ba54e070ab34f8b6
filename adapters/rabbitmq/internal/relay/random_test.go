package relay_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// fickleApp settles, cancels, gets, recovers and reopens its channel at random.
// It succeeds only with messages that are not named bad.
type fickleApp struct {
	*fixture
	random     *rand.Rand
	conn       *amqp.Connection
	ch         *amqp.Channel
	transacted bool
	consumers  int
	deliveries <-chan amqp.Delivery // nil without a consumer
	held       []amqp.Delivery
	acked      map[string]int
}

func TestFickleAppLosesNothingAndSeesNoSuccessTwice(t *testing.T) {
	const good, bad = 300, 20
	const flags = "--receive-retry-count=1 --max-retry-cycles=1 --retry-cycle-delay=50ms --crash-detection=false"
	eachKind(t, flags, func(t *testing.T, f *fixture) {
		want := map[string]int{}
		var ids []string
		for i := range good {
			if ids = append(ids, fmt.Sprint("good-", i)); i%(good/bad) == 0 {
				ids = append(ids, fmt.Sprint("bad-", i))
			}
			want[fmt.Sprint("good-", i)] = 1
		}
		f.publish(ids...)
		app := &fickleApp{fixture: f, random: rand.New(rand.NewPCG(1, 2)), conn: dial(t, f.through(f.URL)), acked: map[string]int{}}
		app.reopen()
		for began := time.Now(); len(app.acked) < good || f.logged("dead-lettering the message", "") < bad; app.step() {
			if time.Since(began) > 2*testbroker.Patience {
				t.Fatalf("only %d of %d messages have succeeded", len(app.acked), good)
			}
		}
		must(t, app.ch.Close())
		f.awaitCounts(broker.Counts{Dead: bad})
		f.finish(broker.Counts{Dead: bad})
		expect(t, "acks by message", app.acked, want)
	})
}

func (a *fickleApp) step() {
	switch n := a.random.IntN(100); {
	case n < 1:
		must(a.t, a.ch.Close())
		a.reopen()
	case n < 2:
		a.cancel()
		must(a.t, a.ch.Recover(true)) //nolint:staticcheck // apps still send it
		a.held = nil
	case n < 4:
		a.cancel()
	case n < 12 && a.deliveries == nil:
		a.consumers++
		must(a.t, a.ch.Qos(1+a.random.IntN(8), 0, false))
		var err error
		a.deliveries, err = a.ch.Consume(a.Name, a.tag(), false, false, false, false, nil)
		must(a.t, err)
	case n < 15:
		d, found, err := a.ch.Get(a.Name, false)
		if must(a.t, err); found {
			a.hold(d)
		}
	case n < 55 && len(a.held) > 0:
		a.settle(a.random.IntN(len(a.held)))
	default:
		select {
		case d := <-a.deliveries:
			a.hold(d)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// tag is no bare number: a quorum queue takes the delivery tag of a get for a
// consumer's tag, and on RabbitMQ 3.10 the channel crashes if two are the same.
func (a *fickleApp) tag() string { return fmt.Sprint("app-", a.consumers) }

func (a *fickleApp) reopen() {
	a.ch, a.deliveries, a.held = open(a.t, a.conn), nil, nil
	if a.transacted = a.random.IntN(2) == 0; a.transacted {
		must(a.t, a.ch.Tx())
	}
}

func (a *fickleApp) hold(d amqp.Delivery) {
	if d.MessageId == "" {
		a.t.Fatal("the channel has closed")
	}
	a.held = append(a.held, d)
	slices.SortFunc(a.held, func(x, y amqp.Delivery) int { return int(x.DeliveryTag) - int(y.DeliveryTag) })
}

func (a *fickleApp) cancel() {
	if a.deliveries != nil {
		must(a.t, a.ch.Cancel(a.tag(), false))
		for d := range a.deliveries {
			a.hold(d)
		}
		a.deliveries = nil
	}
}

// settle covers all before the i-th too, if they are good and none can be on its way still.
func (a *fickleApp) settle(i int) {
	isBad := func(d amqp.Delivery) bool { return strings.HasPrefix(d.MessageId, "bad") }
	d, from := a.held[i], i
	if a.deliveries == nil && !slices.ContainsFunc(a.held[:i+1], isBad) {
		from = 0
	}
	if isBad(d) {
		must(a.t, d.Nack(false, true))
	} else {
		must(a.t, d.Ack(from < i))
	}
	if a.transacted && a.random.IntN(4) == 0 {
		must(a.t, a.ch.TxRollback())
		return
	} else if a.transacted {
		must(a.t, a.ch.TxCommit())
	}
	for _, settled := range a.held[from : i+1] {
		if !isBad(settled) {
			a.acked[settled.MessageId]++
		}
	}
	a.held = slices.Delete(a.held, from, i+1)
}
