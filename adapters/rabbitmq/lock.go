package rabbitmq

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/antidote-mq/antidote/internal/wait"
)

const (
	// lockPoll is about how often a process tries for a lock that another holds.
	lockPoll = 50 * time.Millisecond
	// slowestLockPoll is what that slows to in a crowd.
	slowestLockPoll = 10 * time.Second
	// soundLockEvery is how often a waiter asks whether a lock is stranded.
	soundLockEvery = 500 * time.Millisecond
	// longLockWait is when a wait is worth a warning.
	longLockWait = 15 * time.Second
)

// locks keeps this process's goroutines apart, as the broker tells only connections apart.
type locks struct {
	// last has a context for each name that is held or waited for. It ends when the latest to ask is done with the name.
	last sync.Map
	// soundings has the time of each question to a lock's queue that is still unanswered. See [vhost.isStranded].
	soundings sync.Map
}

// take locks a name within this process. The goroutines that wait get it in their order.
func (l *locks) take(ctx context.Context, name string) (release func(), err error) {
	mine, end := context.WithCancel(context.Background())
	release = func() {
		l.last.CompareAndDelete(name, mine)
		end()
	}
	last, _ := l.last.Swap(name, mine)
	if ahead, waits := last.(context.Context); waits && !wait.For(ctx, ahead.Done()) {
		// Those behind must still wait for the one ahead.
		context.AfterFunc(ahead, release)
		return nil, context.Cause(ctx)
	}
	return release, nil
}

// lock takes an exclusive queue, which the broker frees if this process dies.
func (v *vhost) lock(ctx context.Context, name string) (unlock func(), err error) {
	_, unlock, err = v.lockOrSpare(ctx, name)
	return unlock, err
}

// lockOrSpare is lock, and says which queue it has taken.
func (v *vhost) lockOrSpare(ctx context.Context, name string) (held string, unlock func(), err error) {
	release, err := v.locks.take(ctx, name)
	if err != nil {
		return "", nil, fmt.Errorf("waiting for lock %q: %w", name, err)
	}
	defer time.AfterFunc(longLockWait, func() {
		v.log.Warn("still waiting for a lock: another reader holds it", zap.String("lock", name))
	}).Stop()
	sounds := rate.NewLimiter(rate.Every(soundLockEvery), 1)
	sounds.Allow()
	for began, pause := time.Now(), lockPoll; ; {
		if held, err = v.tryLockOrSpare(name, sounds.Allow()); err == nil {
			break
		}
		if refusedWith(err, amqp.ResourceLocked) {
			// No one holds the shared records for long, so a long wait means a crowd, as when a fleet starts.
			if v.isCrowded(name) {
				pause = min(max(time.Since(began)/4, lockPoll), slowestLockPoll)
			}
			wait.Sleep(ctx, pause/2+rand.N(pause))
			if err = context.Cause(ctx); err == nil {
				continue
			}
		}
		release()
		return "", nil, fmt.Errorf("waiting for lock %q: %w", name, err)
	}
	return held, func() {
		// If the connection has broken, the lock is free or another's, and this is refused.
		_ = v.deleteQueue(v.ctx, held)
		release()
	}, nil
}

// tryLockOrSpare takes a lock, or its spare while the lock is stranded. Either is good only if, once it is taken,
// the other is free or stranded. So the two exclude each other also when a node comes back.
//
// Each answer is awaited: a lock that no one knows of is never freed.
func (v *vhost) tryLockOrSpare(name string, suspect bool) (held string, err error) {
	held, other := name, v.names.spare(name)
	err = v.declareQueue(v.ctx, held, exclusive, classic)
	if refusedWith(err, amqp.ResourceLocked) && v.isStranded(name, suspect) {
		held, other = other, held
		err = v.declareQueue(v.ctx, held, exclusive, classic)
	}
	if err != nil {
		return "", err
	}
	// Deleting what is not there is the one way to ask after a queue that the broker does not log.
	err = v.deleteQueue(v.ctx, other)
	if err == nil || refusedWith(err, amqp.AccessRefused) || refusedWith(err, amqp.ResourceLocked) && v.isStranded(other, suspect) {
		return held, nil
	}
	_ = v.deleteQueue(v.ctx, held)
	return "", err
}

// lockFunc takes a lock by its name, on the broker or within this process.
type lockFunc func(ctx context.Context, name string) (unlock func(), err error)

// tryLock takes a lock, or goes on without it after a short wait, as a holder that hangs must not stop the others.
func tryLock(ctx context.Context, within time.Duration, lock lockFunc, name string) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	if unlock, err := lock(ctx, name); err == nil {
		return unlock
	}
	return func() {}
}

// isCrowded reports whether a lock is one that every replica of a fleet may want at once.
func (v *vhost) isCrowded(lock string) bool {
	return slices.ContainsFunc([]string{v.shared.name(roleRegistry), v.shared.name(rolePresence), v.format1Records()},
		func(name string) bool { return lock == v.names.lock(name) })
}
