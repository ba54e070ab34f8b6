package console

import (
	"context"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

const (
	// A pass that ends within promptly is waited for. A longer one is shown as it goes.
	promptly = 300 * time.Millisecond
	// On RabbitMQ a pass keeps every other reader out, so after each the console
	// leaves the dead letters alone for so many times as long.
	restToPass = 5
	lookAgain  = 50 * time.Millisecond
)

// letters keeps one reading of a queue's dead letters for everyone. It reads them
// again only when an event says that one has come, or their number is another.
type letters struct {
	server *Server
	name   string
	checks *shared[struct{}]

	mu      sync.Mutex
	shown   *pass // the latest to have ended well
	filling *pass
	failure error // of the latest pass
	stale   bool  // something has changed since the latest pass began
	rested  time.Time
	working int // jobs
	settled int // how often shown has changed
}

type pass struct {
	*operator.Snapshot
	began time.Time
	done  chan struct{}
}

// view is the reading to answer from, with what a person should know about it.
type view struct {
	reading *operator.Snapshot
	operator.Extent
	AsOf     time.Time `json:"as_of"`
	Complete bool      `json:"complete"`
	Stale    bool      `json:"stale"`
}

func newLetters(s *Server, name string) *letters {
	l := &letters{server: s, name: name, stale: true}
	l.checks = share(s, tick, func(ctx context.Context) (struct{}, error) { return struct{}{}, l.check(ctx) })
	return l
}

func (l *letters) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *letters) grew() { l.locked(func() { l.stale = true }) }

// check begins a pass if one is due.
func (l *letters) check(ctx context.Context) error {
	var settled int
	l.locked(func() { settled = l.settled })
	count, err := l.server.op.CountDead(ctx, l.name)
	if err != nil {
		return err
	}
	l.locked(func() {
		if l.filling != nil || l.shown != nil && l.working > 0 {
			return
		}
		if l.shown != nil && settled == l.settled && count != l.shown.Extent().Total {
			l.stale = true
		}
		if l.stale && time.Now().After(l.rested) {
			p := &pass{operator.NewSnapshot(l.name, operator.DefaultSnapshotBytes), time.Now(), make(chan struct{})}
			l.filling, l.stale = p, false
			l.server.workers.Go(func() { l.fill(ctx, p) })
		}
	})
	return nil
}

func (l *letters) fill(ctx context.Context, p *pass) {
	err := l.server.op.Read(ctx, p.Snapshot)
	l.locked(func() {
		if l.filling, l.failure = nil, err; err != nil {
			l.stale = true
			return
		}
		l.shown, l.settled = p, l.settled+1
		if took := time.Since(p.began); took > promptly {
			l.rested = time.Now().Add(restToPass * took)
		}
	})
	close(p.done)
}

// look returns what there is to show now, which may be the first part of a pass.
func (l *letters) look(ctx context.Context) (v view, err error) {
	if _, err := l.checks.get(ctx); err != nil {
		return v, err
	}
	var p *pass
	if l.locked(func() { p = l.filling }); p != nil {
		select {
		case <-p.done:
		case <-time.After(time.Until(p.began.Add(promptly))):
		}
	}
	l.locked(func() {
		switch {
		case l.filling != nil && l.shown == nil:
			p = l.filling
		case l.failure != nil:
			err = l.failure
		default:
			p, v.Complete, v.Stale = l.shown, true, l.stale || l.filling != nil || l.working > 0
		}
	})
	if err == nil {
		v.reading, v.Extent, v.AsOf = p.Snapshot, p.Extent(), p.began.UTC()
	}
	return v, err
}

// await returns the first view that is enough.
func (l *letters) await(ctx context.Context, enough func(view) bool) (view, error) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, lookAgain) {
		if v, err := l.look(ctx); err != nil || enough(v) {
			return v, err
		}
	}
	return view{}, context.Cause(ctx)
}

// holding returns a reading that has the letter, if it is there to be had.
func (l *letters) holding(ctx context.Context, id string) (*operator.Snapshot, error) {
	v, err := l.look(ctx)
	if err != nil || v.reading.Has(id) {
		return v.reading, err
	}
	// It may be newer than the reading, as when it is named by an event.
	asked := time.Now()
	l.locked(func() { l.rested = time.Time{} })
	l.checks.expire()
	v, err = l.await(ctx, func(v view) bool {
		working := false
		l.locked(func() { working = l.working > 0 })
		return v.reading.Has(id) || v.Complete && (!v.Stale || working || v.AsOf.After(asked))
	})
	return v.reading, err
}

// work holds back new passes while a plan is applied. What it returns ends that,
// and needs no new pass if the plan was applied to its end.
func (l *letters) work(p *operator.Plan) (end func(applied bool)) {
	l.locked(func() { l.working++ })
	return func(applied bool) {
		l.locked(func() {
			l.working, l.settled = l.working-1, l.settled+1
			if applied && l.shown != nil {
				l.shown.Forget(p)
			}
			if !applied || l.filling != nil {
				l.stale, l.rested = true, time.Time{}
			}
		})
		l.checks.expire()
	}
}
