package push

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

func TestACallThatBreaksAloneWhileTheAppStaysUpIsAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })))
	r.open(r.app.URL, 1)
	r.publish(2)
	r.awaitRest(broker.Counts{Dead: 2})
	if failed, lost := r.attempts(policy.Failure), r.attempts(policy.Loss); failed != 2 || lost != 0 {
		t.Errorf("%d failures and %d losses, want only 2 failures", failed, lost)
	}
}

func TestACallThatBreaksIsALossIfThePortClosesForAMoment(t *testing.T) {
	t.Parallel()
	var r *rig
	var crashed atomic.Bool
	r = newRig(t, httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if !crashed.Swap(true) {
			r.refusals.Store(1)
			panic(http.ErrAbortHandler)
		}
	})))
	r.open(r.app.URL, 1)
	r.publish(1)
	r.awaitRest(broker.Counts{})
	if lost := r.attempts(policy.Loss); lost != 1 {
		t.Errorf("%d losses, want 1", lost)
	}
}

func TestASuspectsBrokenCallIsALossThoughTheAppStaysUp(t *testing.T) {
	t.Parallel()
	d := caller(t, func(http.ResponseWriter, *http.Request) {})
	d.breaks = new(Breaks)
	for suspect, want := range map[bool]policy.Outcome{true: policy.Loss, false: policy.Failure} {
		if v := d.judgeBroken(t.Context(), door.Offer{Suspect: suspect}, door.Verdict{Outcome: policy.Loss}); v.Outcome != want {
			t.Errorf("suspect %t: %s, want %s", suspect, v.Outcome, want)
		}
	}
}

func TestBreaksThatOverlapAreNotAlone(t *testing.T) {
	t.Parallel()
	var b Breaks
	var second sync.WaitGroup
	var secondAlone bool
	began, firstEnded := make(chan struct{}), make(chan struct{})
	firstAlone := b.alone(func() {
		second.Go(func() {
			secondAlone = b.alone(func() {
				close(began)
				<-firstEnded
			})
		})
		<-began
	})
	close(firstEnded)
	second.Wait()
	if later := b.alone(func() {}); firstAlone || secondAlone || !later {
		t.Errorf("alone: the first %t, the second %t, a later one %t", firstAlone, secondAlone, later)
	}
}
