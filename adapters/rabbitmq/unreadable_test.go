package rabbitmq

import (
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

type arrivals chan broker.Delivery

func (a arrivals) Deliver(d broker.Delivery) { a <- d }
func (arrivals) Trouble(error)               {}

func firstOf(t *testing.T, q broker.Queue, lane broker.Lane) broker.Delivery {
	t.Helper()
	arrived := make(arrivals, 2)
	source := q.Source(lane, arrived)
	t.Cleanup(source.Close)
	source.SetWindow(1)
	select {
	case d := <-arrived:
		return d
	case <-time.After(testbroker.Patience):
		t.Fatal("no delivery came")
		return nil
	}
}

func nested(depth int) any {
	if depth == 0 {
		return "core"
	}
	return []any{nested(depth - 1)}
}

// The client itself is the judge: each message also goes to a queue that it reads.
func TestAMessageIsUnreadableExactlyIfTheClientCannotReadIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		header any
		why    string
	}{
		"a long header":  {strings.Repeat("h", maxFrame-1000), ""},
		"over the frame": {strings.Repeat("h", maxFrame-100), "the limit is 131072"},
		"8192 elements":  {slices.Repeat([]any{true}, 8192), ""},
		"8193 elements":  {slices.Repeat([]any{true}, 8193), "more than 8192 elements"},
		"32 deep":        {nested(32), ""},
		"33 deep":        {nested(33), "more than 32 deep"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := testbroker.NewQueue(t, testbroker.Classic)
			direct := user.Sibling(t)
			user.PublishDeadLettered(t, amqp.Publishing{Headers: amqp.Table{"h": c.header}, Body: []byte("body")})
			deliveries, err := direct.AMQP(t).Consume(direct.Name, "", true, false, false, false, nil)
			must(t, err)
			if _, read := <-deliveries; read != (c.why == "") {
				t.Fatalf("the client read it: %t", read)
			}

			q := openQueue(t, user, user.URL)
			must(t, q.Prepare(t.Context()))
			d := firstOf(t, q, broker.LaneMain)
			if c.why == "" {
				must(t, d.Unreadable())
			} else {
				wantError(t, d.Unreadable(), c.why)
			}
			must(t, q.Store(t.Context(), []broker.Copy{{ID: "a", Place: broker.PlaceFirst, Original: d.Original()}})[0])
			stored := firstOf(t, q, broker.LaneFirst)
			if must(t, stored.Unreadable()); !slices.Equal(stored.Original().Head, d.Original().Head) {
				t.Error("the copy's headers are not the original's")
			}
		})
	}
}
