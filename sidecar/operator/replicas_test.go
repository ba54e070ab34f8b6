package operator

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// blocked is a broker that cannot ask the replicas.
type blocked struct{ broker.Broker }

func (blocked) Ask(context.Context, time.Duration) ([][]byte, error) {
	return nil, errors.New("publishers are blocked")
}

// doubts are the ways in which the replicas can be unknown, each with what its refusal says.
var doubts = map[string]func(*testing.T, *Operator, state.Queue){
	"publishers are blocked":   func(_ *testing.T, o *Operator, _ state.Queue) { o.Broker = blocked{o.Broker} },
	`"slow-1" does not answer`: func(t *testing.T, _ *Operator, q state.Queue) { must(t, q.SignIn(t.Context(), "slow-1")) },
}

func prepared(t *testing.T, kind testbroker.Kind) (Operator, state.Queue, *testbroker.Queue) {
	user := testbroker.NewQueue(t, kind)
	o := operatorOf(t, user)
	q, err := state.Open(o.Broker, user.Name)
	must(t, err)
	must(t, q.Prepare(t.Context()))
	return o, q, user
}

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want a refusal that says %s", err, says)
	}
}

func TestRetireRefusesWhileTheReplicasAreInDoubt(t *testing.T) {
	t.Parallel()
	for says, doubt := range doubts {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
				o, q, _ := prepared(t, kind)
				_, err := o.Disable(t.Context(), q.Name, "")
				must(t, err)
				doubt(t, &o, q)
				_, err = o.Retire(t.Context(), q.Name)
				wantRefusal(t, err, says)
				if switches, err := q.Switches(t.Context()); err != nil || !switches.Disabled {
					t.Errorf("the refusal left the switches at %+v (%v)", switches, err)
				}
			})
		})
	}
}

func TestAReplicaWhoseRecordHasExpiredIsTakenForDead(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		o, q, _ := prepared(t, kind)
		key := broker.Key{Kind: broker.KindReplica, Queue: q.Name, Item: "killed-1"}
		must(t, q.Records.Put(t.Context(), broker.Record{Key: key, Expires: time.Now().Add(-time.Second)}))
		_, err := o.Retire(t.Context(), q.Name)
		must(t, err)
	})
}

// Only JetStream shows a message in line while a replica holds it.
func TestRemoveRefusesAHeldMessageWhileTheReplicasAreInDoubt(t *testing.T) {
	t.Parallel()
	for says, doubt := range doubts {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			o, q, user := prepared(t, testbroker.JetStream)
			stock(t, o, user, broker.PlaceFirst, 1).take(broker.LaneFirst, 1)
			doubt(t, &o, q)
			_, err := o.Remove(t.Context(), q.Name, "m0")
			wantRefusal(t, err, says)
			if counts, err := q.Guarded.(broker.Queue).Counts(t.Context()); err != nil || counts.Dead > 0 {
				t.Errorf("the refusal left %+v (%v)", counts, err)
			}
		})
	}
}

func TestStatusTellsOfReplicasThatItCouldNotHear(t *testing.T) {
	t.Parallel()
	o, q, _ := prepared(t, testbroker.JetStream)
	must(t, q.SignIn(t.Context(), "slow-1"))
	if silent := statusOf(t, o, q.Name).Silent; len(silent) != 1 || silent[0].ID != "slow-1" {
		t.Errorf("the silent replicas are %+v", silent)
	}
	doubts["publishers are blocked"](t, &o, q)
	status, err := o.Status(t.Context(), q.Name)
	if wantRefusal(t, err, "publishers are blocked"); len(status.Queues) != 1 {
		t.Errorf("the rest of the status is %+v", status)
	}
}
