package conversation

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

var someTime = time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)

func endedAt(at time.Time) Ended {
	return Ended{Queue: "orders", ID: "cart-17", Ending: policy.Default().End(policy.Fault{Code: 500, Description: "why"}, "ana@desk", at), Cleared: true}
}

func TestStoredFormats(t *testing.T) {
	var got strings.Builder
	for _, record := range []broker.Record{endedAt(someTime).Record(), endedAt(someTime).Receipt()} {
		if err := json.NewEncoder(&got).Encode(record); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile("testdata/records-v1.jsonl")
	if diff := cmp.Diff(string(want), got.String()); err != nil || diff != "" {
		t.Errorf("fields may only be added (%v; -want +got):\n%s", err, diff)
	}
}

func TestAReceiptBelongsToOneEnd(t *testing.T) {
	table, first, second := NewTable(), endedAt(someTime), endedAt(someTime.Add(time.Second))
	table.Apply(broker.Change{Record: first.Record()})
	table.Apply(broker.Change{Record: first.Record(), Deleted: true})
	table.Apply(broker.Change{Record: first.Receipt()})
	if _, ended := table.Find(first.ID, someTime); ended {
		t.Error("a late receipt undid the reopening")
	}
	table.Apply(broker.Change{Record: second.Record()})
	if found, ended := table.Find(first.ID, second.Time); !ended || found != second || table.Notified(second) || !table.Notified(first) {
		t.Errorf("after a second end the table has %+v, notified: %v", found, table.Notified(second))
	}
	if !table.Full(1, someTime) || table.Full(1, second.Expires) {
		t.Error("an end must count toward the limit until it is forgotten, and no longer")
	}
}

func TestTheHeaderOrPropertyNamesTheConversation(t *testing.T) {
	amqp := &broker.Message{
		Headers:    []broker.Field{{Name: "Cart", Text: "a"}, {Name: "cart", Text: "b"}, {Name: "correlation_id", Text: "header"}},
		Properties: []broker.Field{{Name: "correlation_id", Text: "property"}, {Name: "type", Text: "t"}},
	}
	nats := &broker.Message{Headers: amqp.Headers}
	got := []string{Of(amqp, "CART"), Of(amqp, "correlation_id"), Of(nats, "correlation_id"), Of(amqp, "type"), Of(amqp, "")}
	if diff := cmp.Diff([]string{"a", "property", "header", "", ""}, got); diff != "" {
		t.Error(diff)
	}
}
