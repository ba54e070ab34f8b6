package content

import (
	"bytes"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

var update = flag.Bool("update", false, "write the golden files of a new format")

func sample() Raw {
	var properties wire.Properties
	properties[wire.MessageID], properties[wire.UserID] = []byte("order-7"), []byte("shop")
	properties[wire.Expiration], properties[wire.Priority] = []byte("60000"), []byte{3}
	properties[wire.Headers] = wire.Table(nil).With("tenant", wire.String("acme")).With("CC", wire.Value{Kind: 'A'})
	return Raw{Exchange: "shop", RoutingKey: "orders.new", Properties: properties.Append(nil), Body: []byte(`{"n":7}`)}
}

func sampleCopy(sent Raw) broker.Copy {
	return broker.Copy{
		ID: "copy1", Place: broker.PlaceDead, Ledger: policy.Ledger{Attempts: 3}, Original: sent.original(""),
		Death: &broker.Death{Reason: policy.Exhausted, Time: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Replica: "pod-1"},
	}
}

// stored is a copy as the broker would deliver it.
func stored(state, body []byte) Raw {
	var properties wire.Properties
	properties[wire.Headers] = wire.Table(nil).With(stateHeader, wire.Value{Kind: 'x', Data: state})
	return Raw{Properties: properties.Append(nil), Body: body}
}

func TestAVersion1CopyOpensFromTheHeaderOrTheBody(t *testing.T) {
	const golden = "testdata/state-v1.bin"
	sent := sample()
	if *update {
		p, err := Pack("orders", sampleCopy(sent), 128<<10)
		if err == nil {
			err = os.WriteFile(golden, p.Headers[stateHeader].([]byte), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	state, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	for _, raw := range []Raw{stored(state, sent.Body), stored([]byte(stateInBody), append(bytes.Clone(state), sent.Body...))} {
		letter, want := DeadLetter("orders", raw), sampleCopy(sent)
		if letter.Err != nil {
			t.Fatal(letter.Err)
		}
		got := broker.Copy{ID: letter.ID, Place: broker.PlaceDead, Death: &letter.Death, Ledger: letter.Ledger, Original: letter.Original}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		if m := letter.Message; m.ID != "order-7" || m.Subject != "orders.new" || m.ClaimedUserID != "shop" {
			t.Errorf("got the message %+v", m)
		}
	}
}

func TestACopyHasNothingThatTheBrokerWouldActOn(t *testing.T) {
	p, err := Pack("orders", sampleCopy(sample()), 128<<10)
	if err != nil {
		t.Fatal(err)
	}
	if _, cc := p.Headers["CC"]; cc || p.UserId != "" || p.Expiration != "" || p.Priority != 0 {
		t.Errorf("the copy is %+v", p)
	}
	if p.Headers["tenant"] != "acme" || p.MessageId != "order-7" {
		t.Errorf("the copy cannot be read without antidote: %+v", p)
	}
}

// Anyone who can publish can forge the state.
func FuzzForgedState(f *testing.F) {
	state, _ := os.ReadFile("testdata/state-v1.bin")
	f.Add(state)
	f.Add(bytes.Replace(state, []byte(`"orders"`), []byte(`"others"`), 1))
	f.Add(state[:len(state)/2])
	f.Add([]byte(stateInBody))
	f.Fuzz(func(t *testing.T, state []byte) {
		var c Content
		c.Fill(stored(state, []byte("body")), false)
		c.Unseal("orders")
		ledger, _ := c.Ledger()
		if !ledger.Valid() || string(c.Message().Body) != "body" {
			t.Fatalf("got the ledger %+v and the body %q", ledger, c.Message().Body)
		}
		if _, err := Pack("orders", broker.Copy{Ledger: ledger, Original: c.Original()}, 128<<10); err != nil {
			t.Fatal(err)
		}
	})
}
