package guard

import (
	"context"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// retryRejects redrives the dead letters that get a second try, and returns their ids.
func (g *Guard) retryRejects(ctx context.Context, period policy.Period) (ids []string, err error) {
	err = g.repairs.Sweep(ctx, func(batch []broker.DeadLetter, remove broker.Remove) error {
		var picked []int
		var copies []broker.Copy
		for i, letter := range batch {
			if ledger, owed := period.SecondTry(letter.Ledger, letter.Death.Reason); owed {
				// Two replicas that do this at once make the same copy, by which JetStream knows a repeat.
				copies = append(copies, broker.Copy{ID: letter.ID + "2", Place: broker.PlaceReady, Ledger: ledger, Original: letter.Original})
				picked = append(picked, i)
			}
		}
		if len(picked) == 0 {
			return nil
		}
		return broker.Move(picked, func([]int) []error {
			g.storing.Lock()
			defer g.storing.Unlock()
			return g.queue.Store(ctx, copies)
		}, func(sent []int) error {
			for _, i := range sent {
				ids = append(ids, batch[i].ID)
			}
			return remove(ctx, sent)
		})
	})
	return ids, err
}
