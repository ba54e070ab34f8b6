package jetstream

import (
	"context"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// source implements [broker.Source] over the feed of one consumer.
// The feed puts what arrives in waiting. One goroutine, dispatch, calls the sink
// and sends the pulls. No I/O happens under the mutex.
type source struct {
	queue   *queue
	sink    broker.Sink
	feed    *feed
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	wake    wait.Signal // wakes dispatch

	mu       sync.Mutex // also over the feed's state
	window   int
	lowered  bool // open pulls may be for more than the window
	stopped  bool
	pausing  []chan struct{} // are closed when the window is zero, and nothing more will arrive
	handed   int             // how many of the live deliveries the sink has
	waiting  []*delivery
	troubled bool // the feed has news for Sink.Trouble
}

func startSource(q *queue, sink broker.Sink, o origin) *source {
	s := &source{queue: q, sink: sink, wake: wait.NewSignal()}
	s.ctx, s.cancel = context.WithCancel(q.link.life)
	s.feed = newFeed(s, o)
	s.workers.Go(func() { wait.Retry(s.ctx, func() error { return s.feed.read(s.ctx) }, s.feed.reportTrouble) })
	s.workers.Go(func() { s.feed.keepAlive(s.ctx) })
	if o.rescuer != nil {
		s.workers.Go(func() { o.rescuer.run(s.ctx) })
	}
	s.workers.Go(s.dispatch)
	return s
}

// update runs change under the mutex, and has dispatch look at the result.
func (s *source) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.wake.Wake()
}

func (s *source) SetWindow(n int) {
	s.update(func() {
		if !s.stopped {
			s.lowered = s.lowered || n < s.window
			s.window = max(n, 0)
		}
	})
}

func (s *source) Stop(ctx context.Context) {
	s.update(func() { s.window, s.lowered, s.stopped = 0, true, true })
	s.AwaitPause(ctx)
}

func (s *source) AwaitPause(ctx context.Context) {
	paused := make(chan struct{})
	s.update(func() { s.pausing = append(s.pausing, paused) })
	select {
	case <-paused:
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
}

// Close ends the pulls and then gives the unsettled messages back, as an open pull would take them again.
func (s *source) Close() {
	s.cancel()
	s.workers.Wait()
	s.feed.giveBack()
	if r := s.feed.rescuer; r != nil {
		r.close()
	}
}

func (s *source) dispatch() {
	var (
		batch  []*delivery
		linger <-chan time.Time
	)
	for {
		lingered := false
		select {
		case <-s.wake:
		case <-linger:
			linger, lingered = nil, true
		case <-s.ctx.Done():
			return
		}

		s.mu.Lock()
		s.retractExcess()
		p, putOff := s.planPull(lingered)
		batch = s.takeWaiting(batch[:0])
		news, trouble := s.troubled, s.feed.trouble
		s.troubled = false
		var paused []chan struct{}
		if s.window == 0 && s.feed.asked() == 0 && len(s.feed.held) == s.handed {
			paused, s.pausing = s.pausing, nil
		}
		s.mu.Unlock()

		if p != nil {
			// It fails only with the connection, which the feed notices.
			_ = p.inbox.conn.pull(p.from, p.inbox.subject, p.request)
		}
		if putOff && linger == nil {
			linger = time.After(lingerTime)
		}
		if news {
			s.sink.Trouble(trouble)
		}
		for _, d := range batch {
			s.sink.Deliver(d)
		}
		clear(batch)
		for _, c := range paused {
			close(c)
		}
	}
}

// takeWaiting appends what the window has room for. A window of zero makes no
// room later, so then the sink gets all, and can give it back.
func (s *source) takeWaiting(batch []*delivery) []*delivery {
	taken := 0
	for _, d := range s.waiting {
		if s.window > 0 && s.handed >= s.window {
			break
		}
		taken++
		if d.Alive() {
			d.handed = true
			s.handed++
			batch = append(batch, d)
		}
	}
	left := copy(s.waiting, s.waiting[taken:])
	clear(s.waiting[left:])
	s.waiting = s.waiting[:left]
	return batch
}
