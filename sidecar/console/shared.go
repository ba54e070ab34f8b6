package console

import (
	"context"
	"sync"
	"time"
)

// watchedFor is how long after a request its answer is kept current.
const watchedFor = 5 * time.Second

// shared is an answer from the broker that one goroutine fetches at a fixed pace,
// for as long as anyone keeps asking. How many ask makes no difference.
type shared[T any] struct {
	server *Server
	every  time.Duration
	fetch  func(context.Context) (T, error)
	hurry  chan struct{}

	mu      sync.Mutex
	running bool
	asked   time.Time
	tag     string
	latest  *fetched[T] // nil once it has expired
	current *fetched[T] // the fetch under way, unless it has expired
	next    *fetched[T] // the fetch that is yet to begin
}

type fetched[T any] struct {
	value T
	err   error
	done  chan struct{}
}

func share[T any](s *Server, every time.Duration, fetch func(context.Context) (T, error)) *shared[T] {
	return &shared[T]{server: s, every: every, fetch: fetch, hurry: make(chan struct{}, 1), next: newFetched[T]()}
}

func newFetched[T any]() *fetched[T] { return &fetched[T]{done: make(chan struct{})} }

// get returns the latest answer, and waits only if there is none. Callers share it, and must not change it.
func (s *shared[T]) get(ctx context.Context) (value T, _ error) {
	f := s.want()
	select {
	case <-f.done:
		return f.value, f.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func (s *shared[T]) want() *fetched[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked = time.Now()
	switch {
	case s.latest != nil:
		return s.latest
	case s.current != nil:
		return s.current
	case !s.running && s.server.life.Err() == nil:
		s.running = true
		s.server.workers.Go(s.run)
	default:
		select {
		case s.hurry <- struct{}{}:
		default:
		}
	}
	return s.next
}

// expire makes every later get wait for a fetch that begins after now.
func (s *shared[T]) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.current = nil, nil
}

// dependOn expires the answer whenever it is given another tag than the last.
func (s *shared[T]) dependOn(tag string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tag != s.tag {
		s.tag, s.latest, s.current = tag, nil, nil
	}
}

func (s *shared[T]) run() {
	life, awaited := s.server.life, true
	for f := s.begin(awaited); f != nil; f = s.begin(awaited) {
		f.value, f.err = s.fetch(life)
		pause := s.every
		if f.err != nil {
			pause = tick
		}
		s.end(f)
		select {
		case <-s.hurry:
			awaited = true
		case <-time.After(pause):
			awaited = false
		case <-life.Done():
			return
		}
	}
}

// begin returns nil, and forgets the answer, once no one is watching.
func (s *shared[T]) begin(awaited bool) *fetched[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.hurry:
		awaited = true
	default:
	}
	if !awaited && time.Since(s.asked) > watchedFor {
		s.running, s.latest = false, nil
		return nil
	}
	s.current, s.next = s.next, newFetched[T]()
	return s.current
}

func (s *shared[T]) end(f *fetched[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == f {
		s.latest, s.current = f, nil
	}
	close(f.done)
}
