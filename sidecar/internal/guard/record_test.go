package guard_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// faults stands between a guard and its broker, and fails the calls that a test picks.
type faults struct {
	broker.Guarded
	broker.Records
	put, delete, suspects fault
}

type fault struct {
	on     atomic.Bool
	failed atomic.Int64
}

func (f *fault) or(call func() error) error {
	if !f.on.Load() {
		return call()
	}
	f.failed.Add(1)
	return errors.New("the broker is slow")
}

func (f *fault) awaitSecondTry(t *testing.T) {
	t.Helper()
	testbroker.Eventually(t, "a second try", func() bool { return f.failed.Load() >= 2 })
}

func (f *faults) Put(ctx context.Context, r broker.Record) error {
	if r.Kind != broker.KindTurn {
		return f.Records.Put(ctx, r)
	}
	return f.put.or(func() error { return f.Records.Put(ctx, r) })
}

func (f *faults) Delete(ctx context.Context, key broker.Key) error {
	return f.delete.or(func() error { return f.Records.Delete(ctx, key) })
}

func (f *faults) Suspects(ctx context.Context) (ready, held int, err error) {
	err = f.suspects.or(func() (err error) {
		ready, held, err = f.Guarded.Suspects(ctx)
		return err
	})
	return ready, held, err
}

// markSuspect takes a suspect past the guard and gives it back, as an operator's look may.
func (r *rig) markSuspect() {
	r.t.Helper()
	for _, want := range []bool{false, true} {
		arrived := make(arrivals, 2)
		source := r.Queue.Source(broker.LaneSuspects, arrived)
		source.SetWindow(1)
		marked := await(r.t, "the suspect", arrived).Redelivered()
		if source.Close(); marked != want {
			r.t.Fatalf("the suspect is marked: %t, want %t", marked, want)
		}
	}
}

func (r *rig) turnsOnRecord() int {
	r.t.Helper()
	records, err := r.Queue.Records.List(r.t.Context(), r.Queue.Name, broker.KindTurn)
	must(r.t, err)
	return len(records)
}

func TestAMarkOnASuspectThatHadNoTurnCostsItNothing(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.markSuspect()
	c := r.shared(1, 1)
	c.answer(c.takeSuspect("s"), poison)
	r.awaitRest(broker.Counts{Dead: 1})
	if l := r.deadLetters()[0].Ledger; l.Losses != 2 || len(l.History) != 1 {
		t.Errorf("the mark was counted: %+v", l)
	}
}

func TestARecordThatIsLeftBehindChargesNoLaterMark(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.faults.delete.on.Store(true)
	r.loseInADrain("s")

	next := r.replica()
	next.markSuspect()
	if n := next.turnsOnRecord(); n != 1 {
		t.Fatalf("%d turns are on record, want the one left behind", n)
	}
	next.shared(1, 1).takeSuspect("s")
}

func TestASuspectWaitsUntilItsTurnIsOnRecord(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.faults.put.on.Store(true)
	c := r.shared(1, 1)
	r.faults.put.awaitSecondTry(t)
	c.wantNoOffer()
	r.faults.put.on.Store(false)
	c.serve("s", success)
	r.awaitRest(broker.Counts{})
}

func TestOthersWaitUntilAnOutlastedTurnIsOffTheRecord(t *testing.T) {
	r := newRig(t, isolating(shortWait))
	r.suspect("s")
	r.faults.delete.on.Store(true)
	c := r.shared(4, 4)
	c.takeSuspect("s")
	r.publish("later")
	r.awaitHeld(2)
	r.faults.delete.awaitSecondTry(t)
	c.wantNoOffer()
	r.faults.delete.on.Store(false)
	c.take("later")
	if n := r.turnsOnRecord(); n != 0 {
		t.Errorf("%d turns are on record while others run", n)
	}
}

func TestManySuspectsShareOneRecordAndLeaveNone(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s1 s2 s3")
	c := r.shared(4, 4)
	for _, id := range []string{"s1", "s2", "s3"} {
		s := c.takeSuspect(id)
		if n := r.turnsOnRecord(); n != 1 {
			t.Errorf("%d turns are on record during that of %s", n, id)
		}
		c.answer(s, success)
	}
	testbroker.Eventually(t, "the record to go", func() bool { return r.turnsOnRecord() == 0 })
}

func TestSuspectsThatCannotBeCountedAreNotOvertaken(t *testing.T) {
	r := newRig(t, isolating(testbroker.Patience))
	r.suspect("s")
	r.publish("behind")
	r.faults.suspects.on.Store(true)
	c := r.shared(1, 1)
	r.faults.suspects.awaitSecondTry(t)
	r.faults.suspects.on.Store(false)
	c.serve("s behind", success)
}
