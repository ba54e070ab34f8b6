package operator

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/sidecartest"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// stocked is a queue with copies in one place. Copy cN is of the message mN, with the body {"n":N}.
type stocked struct {
	Operator
	t     *testing.T
	user  *testbroker.Queue
	queue broker.Queue
}

func stock(t *testing.T, o Operator, q *testbroker.Queue, place broker.Place, n int) stocked {
	queue, err := o.Broker.Queue(q.Name)
	must(t, err)
	must(t, queue.Prepare(t.Context()))
	s := stocked{o, t, q, queue}
	for i := range n {
		q.Publish(t, testbroker.Message{ID: "m" + strconv.Itoa(i), Headers: map[string]string{"tenant": "acme"}, Body: []byte(`{"n":` + strconv.Itoa(i) + `}`)})
	}
	for i, d := range s.take(broker.LaneMain, n) {
		c := broker.Copy{ID: "c" + strconv.Itoa(i), Place: place, Death: &broker.Death{Time: time.Now()}, Original: d.Original()}
		must(t, queue.Store(t.Context(), []broker.Copy{c})[0])
		d.Ack()
	}
	return s
}

// take holds the next n of a lane, and reads no more.
func (s stocked) take(lane broker.Lane, n int) (deliveries []broker.Delivery) {
	taken := make(sink, n)
	source := s.queue.Source(lane, taken)
	s.t.Cleanup(source.Close)
	source.SetWindow(n)
	testbroker.Eventually(s.t, "deliveries", func() bool { return len(taken) == n })
	source.Stop(s.t.Context())
	for range n {
		deliveries = append(deliveries, <-taken)
	}
	return deliveries
}

func (s stocked) apply(p *Plan, err error) Result {
	s.t.Helper()
	must(s.t, err)
	result, err := s.Apply(s.t.Context(), p, 0)
	must(s.t, err)
	return result
}

func (s stocked) planFile(file string) (*Plan, error) {
	edits, err := ReadEdits(strings.NewReader(file))
	must(s.t, err)
	return s.PlanEdits(s.t.Context(), s.user.Name, edits, Filter{})
}

func TestAnEditedExportGoesBackWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		q := testbroker.NewQueue(t, kind)
		s := stock(t, operatorOf(t, q), q, broker.PlaceDead, 3)
		var export bytes.Buffer
		must(t, s.List(t.Context(), q.Name, Filter{}, func(d DeadLetter) error { return json.NewEncoder(&export).Encode(d) }))
		lines := slices.Collect(strings.Lines(export.String()))

		for _, bad := range [][2]string{
			{`"message_id":"m2"`, `"message_id":"other"`},
			{`"properties":{`, `"properties":{"priority":9,`},
			{`"acme"`, `{"a":1}`},
			{`"id":"c2"`, `"id":"m2"`},
			{`"id":"c2"`, `"id":"c0"`},
		} {
			_, err := s.planFile(lines[0] + lines[1] + strings.Replace(lines[2], bad[0], bad[1], 1))
			if !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "line 3") {
				t.Errorf("%s: got %v", bad[1], err)
			}
		}

		file := lines[0] + strings.Replace(lines[1], `"acme"}`, `"other"},"body_json":{"n":-1}`, 1)
		plan, err := s.planFile(file)
		if result := s.apply(plan, err); plan.Edited != 1 || !slices.Equal(result.MessageIDs, []string{"m0", "m1"}) {
			t.Errorf("got %+v and %+v", plan, result)
		}
		var got []string
		for _, d := range s.take(broker.LaneReady, 2) {
			got = append(got, string(d.Message().Body)+ByHeader("tenant").keyOf(&broker.DeadLetter{Message: d.Message()}))
		}
		if want := []string{`{"n":0}acme`, `{"n":-1}other`}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		if again, err := s.planFile(file + lines[2]); err != nil || again.Count != 1 || !slices.Equal(again.Missing, []string{"c0", "c1"}) {
			t.Errorf("run again: got %+v, %v", again, err)
		}
	})
}

func TestRepairsAreAnnouncedWithTheirActor(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	s, ctx, conn := stock(t, operatorOf(t, q), q, broker.PlaceFirst, 2), t.Context(), q.NATS(t)
	events, err := conn.SubscribeSync(q.Prefix + ".events.>")
	must(t, err)
	must(t, conn.Flush())
	for _, id := range []string{"c0", "m1"} {
		_, err := s.Remove(ctx, q.Name, id)
		must(t, err)
	}
	all, err := s.Plan(ctx, q.Name, Delete, Filter{})
	must(t, err)
	s.apply(s.PlanEdits(ctx, q.Name, []Edit{{ID: "c0", BodyText: new("abc")}}, Filter{}))
	var last Progress
	s.Progress = func(p Progress) { last = p }
	if result := s.apply(all, nil); result.Done != 1 || result.Gone != 1 || last != (Progress{Deleting, 1, 2}) {
		t.Errorf("a plan from before the redrive: got %+v and %+v", result, last)
	}

	for _, want := range []string{
		`message_removed.*"reason":"removed","id":"c0","message_id":"m0"`,
		`message_removed.*"id":"c1"`,
		`dead_letter_edited.*"old_body_sha256":"` + digest([]byte(`{"n":0}`)) + `","new_body_sha256":"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"`,
		`dead_letters_redriven.*"count":1,"ids":["c0"]`,
		`dead_letters_deleted.*"count":1,"ids":["c1"]`,
	} {
		m, err := events.NextMsg(testbroker.Patience)
		must(t, err)
		for _, part := range append(strings.Split(want, ".*"), `"actor":"ana@desk"`) {
			if !strings.Contains(string(m.Data), part) {
				t.Errorf("%s lacks %s", m.Data, part)
			}
		}
	}
}

func TestALetterWhoseCopyIsRefusedStays(t *testing.T) {
	t.Parallel()
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		q := testbroker.NewQueue(t, kind)
		c := sidecartest.Config(q)
		o := operatorOf(t, q)
		if kind == testbroker.JetStream {
			c.Storage.MaxBytes = 8 << 10
			o.Broker = sidecartest.Open(t, c)
			t.Cleanup(o.Broker.Close)
		}
		s := stock(t, o, q, broker.PlaceDead, 6)
		if kind != testbroker.JetStream {
			q.Node.SetPolicy(t, q.Prefix+".ready."+q.Name, `{"max-length":1,"overflow":"reject-publish"}`)
		}
		var edits []Edit
		for i := range 6 {
			edits = append(edits, Edit{ID: "c" + strconv.Itoa(i), Body: make([]byte, 1500)})
		}
		plan, err := s.PlanEdits(t.Context(), q.Name, edits, Filter{})
		must(t, err)
		// One at a time: a quorum queue lets in all that come before it knows that it is full.
		result, err := operatorOf(t, q).Apply(t.Context(), plan, 2)
		if err == nil || result.Done == 0 || result.Done == 6 {
			t.Fatalf("got %+v and %v", result, err)
		}
		testbroker.Eventually(t, "each to be sent or still dead", func() bool {
			status := statusOf(t, o, q.Name)
			return status.Waiting >= result.Done && status.Dead == 6-result.Done
		})

		q.Delete(t)
		if _, err := o.Apply(t.Context(), plan, 0); !errors.Is(err, broker.ErrNoQueue) {
			t.Errorf("with the queue gone: got %v", err)
		}
	})
}

func TestAMessageThatAReplicaHoldsIsNotRemoved(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	s := stock(t, operatorOf(t, q), q, broker.PlaceFirst, 1)
	s.take(broker.LaneFirst, 1)
	answer, err := json.Marshal(state.Answer{Queues: map[string]state.Replica{q.Name: {ID: "pod-1", Held: 1}}})
	must(t, err)
	operatorOf(t, q).Broker.Answer(func() []byte { return answer })
	testbroker.Eventually(t, "the replica to answer", func() bool { return len(statusOf(t, s.Operator, q.Name).Replicas) == 1 })
	if _, err := s.Remove(t.Context(), q.Name, "c0"); err == nil || !strings.Contains(err.Error(), "pod-1") || statusOf(t, s.Operator, q.Name).Dead != 0 {
		t.Errorf("got %v", err)
	}
}
