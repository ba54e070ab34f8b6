package rabbitmq

import (
	"time"

	"go.uber.org/zap"
)

// A cluster that uses Khepri keeps an exclusive queue whose node is down, and lets no one delete it. Such a lock is
// stranded. The broker refuses to declare it, from its metadata, but a passive declaration goes to the queue itself:
// it is answered at once if that runs, and otherwise only when the node is back or a minute has passed.

// strandedAfter is how long a lock's queue has to answer.
const strandedAfter = 3 * time.Second

// isStranded reports whether a lock that has just been refused is on a node that is down. Unless it
// is to begin asking, it goes by a question that is under way.
func (v *vhost) isStranded(lock string, begin bool) bool {
	if asked, found := v.locks.soundings.Load(lock); found {
		return time.Since(asked.(time.Time)) >= strandedAfter
	}
	if begin {
		v.sound(lock)
	}
	return false
}

// sound asks after a lock's queue in the background. Its caller holds the name within this process.
func (v *vhost) sound(lock string) {
	// The time starts once there is a channel, so that a slow connection does not pass for a silent queue.
	ch, err := v.control.open(v.ctx, nil)
	if err != nil {
		return
	}
	v.locks.soundings.Store(lock, time.Now())
	v.workers.Go(func() {
		defer v.locks.soundings.Delete(lock)
		defer time.AfterFunc(strandedAfter, func() {
			v.log.Warn("a lock's node is down, so its spare is used", zap.String("lock", lock))
		}).Stop()
		// Any answer ends the doubt. One that comes after a minute only has the next waiter ask again.
		_, _ = ch.QueueDeclarePassive(lock, false, false, false, false, nil)
		_ = ch.Close()
	})
}
