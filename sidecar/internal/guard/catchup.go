package guard

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// catchUpPoll is how often the guard asks whether any are still first in line.
	catchUpPoll = 50 * time.Millisecond
	// transitWait is how long it waits for those that have left the broker. If
	// they have not come by then, another replica has them.
	transitWait = 500 * time.Millisecond
	// readyWait is how long it waits for the first of the due retries that it has counted.
	readyWait = 2 * time.Second
)

// catchUp keeps the user's queue waiting, each time that reading starts, until
// those first in line have been offered. A broker stops counting a message when
// it sends it, so the guard counts them before it asks for any.
type catchUp struct {
	reading  bool
	counted  bool
	expected int // counted or put there, and not yet arrived
	behind   bool
	fetched  bool // none is left on the broker, or on its way
	round    int  // tells a count of this start from one of an earlier start
	// readyDue: retries were due when reading started, and none has come yet. A consumer
	// that asks once and leaves would never get one, if it were told "none" meanwhile.
	readyDue   bool
	readyTimer alarm
}

func (c *catchUp) arrived(r rank) {
	if r == rankFirst {
		c.expected = max(c.expected-1, 0)
	}
	c.readyDue = c.readyDue && r != rankReady
}

// setReading reports whether those first in line may be fetched.
func (g *Guard) setReading(reading bool) bool {
	c := &g.catchUp
	if reading && !c.reading {
		c.counted = false
		g.merge.start()
		g.fallBehind()
		g.doubtSuspects()
	}
	c.reading = reading
	return reading && c.counted
}

func (g *Guard) fallBehind() {
	c := &g.catchUp
	c.behind, c.fetched, c.round = true, false, c.round+1
	g.behindAgain.Wake()
}

func (g *Guard) caughtUp() bool {
	c := &g.catchUp
	if c.fetched && g.shared[rankFirst].empty() {
		c.behind = false
	}
	return !c.behind
}

// awaitsReady is asked while due retries may be fetched.
func (g *Guard) awaitsReady() bool {
	c := &g.catchUp
	switch {
	case !c.readyDue:
	case c.readyTimer.at.IsZero():
		c.readyTimer.set(time.Now().Add(readyWait), g)
	case !time.Now().Before(c.readyTimer.at):
		c.readyDue = false
	}
	return c.readyDue
}

func (g *Guard) followFirstInLine(ctx context.Context) {
	for {
		select {
		case <-g.behindAgain:
		case <-ctx.Done():
			return
		}
		for lastSeen := time.Now(); ctx.Err() == nil && !g.countFirstInLine(ctx, &lastSeen); {
			wait.Sleep(ctx, catchUpPoll)
		}
	}
}

// countFirstInLine reports whether there is no need to count again. It keeps
// lastSeen at the last time that any was known to be on the broker.
func (g *Guard) countFirstInLine(ctx context.Context, lastSeen *time.Time) (done bool) {
	g.mu.Lock()
	before, givingBack := g.catchUp, g.mover.goingFirst > 0
	g.mu.Unlock()
	if !before.reading || givingBack {
		*lastSeen = time.Now()
		return !before.reading
	}
	left, ready := 0, 0
	wait.Retry(ctx, func() (err error) {
		if left, err = g.Queue.FirstInLine(ctx); err == nil && !before.counted {
			ready, err = g.Queue.Ready(ctx)
		}
		return err
	}, func(err error) { g.Log.Debug("cannot count those first in line", zap.Error(err)) })
	g.update(func(now time.Time) {
		c := &g.catchUp
		if left > 0 {
			*lastSeen = now
		}
		if c.round != before.round || ctx.Err() != nil {
			return
		}
		if !c.counted {
			c.counted, c.expected, c.readyDue = true, left, ready > 0
			c.readyTimer.set(time.Time{}, nil)
		}
		if done = left == 0 && (c.expected == 0 || now.Sub(*lastSeen) > transitWait); done {
			c.fetched, c.expected = true, 0
		}
	})
	return done
}
