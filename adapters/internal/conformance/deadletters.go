package conformance

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
)

var deadLetterTests = topic{
	"LookingChangesNothing":          lookingChangesNothing,
	"AnUnfinishedScanChangesNothing": anUnfinishedScanChangesNothing,
	"ScansAtOnceEachSeeAll":          scansAtOnceEachSeeAll,
	"AScanEndsWhereItBegan":          aScanEndsWhereItBegan,
	"TheyGoAfterTheirTimeToLive":     theyGoAfterTheirTimeToLive,
}

// bury stores n dead letters and returns their ids.
func (r *replica) bury(n int) []string {
	r.w.Helper()
	copies := each(slices.Repeat(r.consume("a"), n), dead)
	r.store(copies...)
	return copyIDs(copies)
}

func lookingChangesNothing(w *world) {
	r := w.start()
	ids := r.bury(3)
	// A quorum queue drops a message at its 21st delivery, unless told not to.
	for range 23 {
		equal(w, "dead letters", r.letterIDs(), ids)
	}
	r.awaitCounts(broker.Counts{Dead: len(ids)})
}

func anUnfinishedScanChangesNothing(w *world) {
	r := w.start()
	ids := r.bury(400)
	enough := errors.New("enough")
	for _, stopAt := range []int{1, 150} {
		visits := 0
		w.mustBe(r.DeadLetters(w.ctx(), func(broker.DeadLetter) error {
			if visits++; visits == stopAt {
				return enough
			}
			return nil
		}), enough)
		equal(w, "visits", visits, stopAt)
		equal(w, "dead letters after an error", r.letterIDs(), ids)
	}

	ctx, cancel := context.WithCancel(w.ctx())
	defer cancel()
	w.mustBe(r.DeadLetters(ctx, func(letter broker.DeadLetter) error {
		if letter.ID == ids[50] {
			cancel()
		}
		return nil
	}), context.Canceled)
	equal(w, "dead letters after a cancelled scan", r.letterIDs(), ids)
}

func scansAtOnceEachSeeAll(w *world) {
	r := w.start()
	ids := r.bury(200)
	scanners := []*replica{r, r, w.connect()}
	seen := make([][]string, len(scanners))
	var group errgroup.Group
	for i, scanner := range scanners {
		group.Go(func() error {
			return scanner.DeadLetters(w.ctx(), func(letter broker.DeadLetter) error {
				seen[i] = append(seen[i], letter.ID)
				return nil
			})
		})
	}
	w.must(group.Wait())
	equal(w, "what each saw", seen, slices.Repeat([][]string{ids}, len(scanners)))
}

func aScanEndsWhereItBegan(w *world) {
	r, writer := w.start(), w.start()
	ids := r.bury(5)
	late := dead(r.consume("late")[0])
	var seen []string
	w.must(r.DeadLetters(w.ctx(), func(letter broker.DeadLetter) error {
		if seen = append(seen, letter.ID); len(seen) > 1 {
			return nil
		}
		return writer.Store(w.ctx(), []broker.Copy{late})[0]
	}))
	equal(w, "the scan", seen, ids)
	equal(w, "the next scan", r.letterIDs(), append(ids, late.ID))
}

func theyGoAfterTheirTimeToLive(w *world) {
	w.storage.DeadLetterTTL = time.Second
	r := w.start()
	d := r.consume("a")[0]
	stored := time.Now()
	letter := dead(d)
	letter.Death = &broker.Death{Reason: someDeath.Reason, Time: stored}
	r.store(first(d), retry(d, time.Hour), letter)
	r.awaitCounts(broker.Counts{Waiting: 1, Retrying: 1})
	equal(w, "it lived its time", time.Since(stored) >= w.storage.DeadLetterTTL, true)
	equal(w, "dead letters", r.letterIDs(), nil)
}
