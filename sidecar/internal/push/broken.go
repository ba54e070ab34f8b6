package push

import (
	"context"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

const (
	// dyingTime is how long a broken call goes unreported. A process that exits
	// closes its sockets one by one, so its port can outlive the call.
	dyingTime = 250 * time.Millisecond
	// watchInterval is below the time that it takes to restart a process.
	watchInterval = 10 * time.Millisecond
)

// Breaks tells whether broken calls came together. The doors of all queues
// share one, as they may call one app. The zero value is ready.
type Breaks struct {
	mu           sync.Mutex
	watched, all int
}

// alone runs watch for a call that has just broken, and reports whether no other
// was watched meanwhile.
func (b *Breaks) alone(watch func()) bool {
	b.mu.Lock()
	b.watched++
	b.all++
	first, number := b.watched == 1, b.all
	b.mu.Unlock()
	watch()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watched--
	return first && b.all == number
}

// judgeBroken makes an ordinary failure of a call that broke while the app
// stayed up. A suspect's stays a loss: it may kill a worker behind an open port.
func (d *Door) judgeBroken(ctx context.Context, offer door.Offer, v door.Verdict) door.Verdict {
	up := !offer.Suspect
	alone := d.breaks.alone(func() {
		for end := time.Now().Add(dyingTime); ctx.Err() == nil && time.Now().Before(end); {
			wait.Sleep(ctx, watchInterval)
			up = up && d.client.knock(ctx) == nil
		}
	})
	if up && alone && ctx.Err() == nil {
		v.Outcome, v.Cause = policy.Failure, "the call broke, and the app stayed up"
	}
	return v
}
