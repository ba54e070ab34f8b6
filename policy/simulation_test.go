package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

// The simulation stands for a broker, and for pods that follow the policy as the
// guard does. Every copy is two steps, store and ack, and a fault can come between any two.

const (
	tick       = 50 * time.Millisecond
	faultTicks = 400 // faults come in the first so many
)

// stored is a message on the broker.
type stored struct {
	id     int
	killer bool
	ledger policy.Ledger
	// What the policy must not know. A copy inherits both.
	crashes int // that it caused
	unlucky int // faults from outside that met it alone

	amongSuspects, marked, taken bool
	hadTurn                      bool // a record says that it was offered alone
	due                          time.Time
}

// inHand is a message that a sidecar has read.
type inHand struct {
	*stored
	known    policy.Ledger
	attempt  *policy.Attempt // while the app has it
	lost     bool
	at       time.Time        // of its next step
	decision *policy.Decision // a copy to store
	copied   bool
}

type pod struct {
	queue     *policy.Queue
	isolation policy.Isolation
	isolating bool
	hadTurn   bool // a suspect has, in this spell
	hands     []*inHand
	upAt      time.Time
}

type simulation struct {
	*rand.Rand
	t         *testing.T
	config    policy.Config
	workers   int
	together  float64 // the chance that a sidecar dies with its app
	now       time.Time
	pods      []*pod
	messages  []*stored
	accounted map[int]bool
	seen      map[string]int // over all seeds
}

func TestSimulatedCrashesLoseNothingAndBlameOnlyKillers(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { newSimulation(t, seed, seen).run() })
	}
	for _, what := range []string{"a good suspect succeeded", "a killer was named", "a mark was charged", "a copy was doubled"} {
		if seen[what] < 10 {
			t.Errorf("the seeds are too tame: %s %d times", what, seen[what])
		}
	}
}

func newSimulation(t *testing.T, seed uint64, seen map[string]int) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, config: policy.Default(), now: epoch, accounted: map[int]bool{}, seen: seen}
	s.config.MaxCycles, s.config.CycleDelays, s.config.ProbeInterval = s.IntN(4), []time.Duration{time.Second}, time.Second
	s.config.Mode, s.config.After = []policy.Mode{policy.ModePause, policy.ModeDisable, policy.ModeOff}[s.IntN(3)], 1+s.IntN(5)
	s.config.Handling = []policy.Handling{policy.HandlingMove, policy.HandlingDrop}[s.IntN(2)]
	s.workers, s.together = 1+s.IntN(16), float64(s.IntN(3))/2
	for range 1 + s.IntN(3) {
		s.pods = append(s.pods, &pod{queue: policy.New(s.config, "here")})
	}
	for id := range 40 {
		s.messages = append(s.messages, &stored{id: id, killer: s.IntN(15) == 0})
	}
	return s
}

func (s *simulation) run() {
	total := len(s.messages)
	for step := 0; len(s.messages) > 0; step++ {
		if step == 100_000 {
			s.t.Fatalf("%d messages never leave the queue", len(s.messages))
		}
		s.now = s.now.Add(tick)
		for _, p := range s.pods {
			if step < faultTicks && s.IntN(60) == 0 {
				s.fault(p)
			}
			if p.queue.Tick(s.now); p.queue.Status().State == policy.Disabled && s.IntN(20) == 0 {
				p.queue.Enable(s.now)
			}
			s.advance(p)
			s.read(p)
		}
	}
	if len(s.accounted) != total {
		s.t.Fatalf("%d of %d messages are accounted for", len(s.accounted), total)
	}
}

// fault is a crash that no message caused, and a stray mark.
func (s *simulation) fault(p *pod) {
	for _, h := range p.hands {
		if h.amongSuspects {
			h.unlucky++
		}
	}
	// An operator's look can leave a mark on a suspect that no app had.
	if m := s.next(true); m != nil {
		m.marked = true
	}
	s.crash(p, s.IntN(2) == 0)
}

func (s *simulation) crash(p *pod, sidecarToo bool) {
	p.upAt = s.after(time.Second)
	for _, h := range p.hands {
		switch {
		case sidecarToo:
			if h.marked, h.taken = true, false; h.copied {
				s.seen["a copy was doubled"]++
			}
		case h.attempt != nil:
			h.lost, h.at = true, s.after(policy.LossPause)
		}
	}
	if sidecarToo {
		*p = pod{queue: policy.New(s.config, "here"), upAt: p.upAt}
	}
}

func (s *simulation) after(atMost time.Duration) time.Time {
	return s.now.Add(time.Duration(s.Int64N(int64(atMost))))
}

func (s *simulation) mayOffer(p *pod) bool {
	offers, _ := p.queue.Allowance()
	return offers > 0 && s.now.After(p.upAt)
}

func (p *pod) inFlight() (n int) {
	for _, h := range p.hands {
		if h.attempt != nil {
			n++
		}
	}
	return n
}

// advance takes the next step with each message whose time has come.
func (s *simulation) advance(p *pod) {
	for _, h := range slices.Clone(p.hands) {
		switch {
		case !slices.Contains(p.hands, h) || h.at.After(s.now):
		case h.copied:
			s.ack(p, h)
		case h.decision != nil:
			s.store(h)
		case h.lost:
			p.isolation.Lost(s.now)
			s.settle(p, h, policy.Loss)
		case h.attempt != nil && h.killer:
			if h.crashes++; h.crashes > s.config.MaxCycles+4 {
				s.t.Fatalf("a killer caused %d crashes, with %d cycles", h.crashes, s.config.MaxCycles)
			}
			s.crash(p, s.Float64() < s.together)
		case h.attempt != nil:
			s.settle(p, h, policy.Success)
		case !s.mayOffer(p) || p.queue.Suspect(&h.known):
			h.decision = new(p.queue.GiveBack(&h.known))
		case !p.isolating && p.inFlight() < s.workers:
			s.offer(p, h)
		}
	}
}

func (s *simulation) offer(p *pod, h *inHand) {
	h.attempt, h.at = new(p.queue.Begin(&h.known, s.now)), s.after(10*tick)
}

func (s *simulation) settle(p *pod, h *inHand, outcome policy.Outcome) {
	attempt := *h.attempt
	h.attempt, h.lost = nil, false
	s.follow(p, h, p.queue.Settle(&h.known, attempt, policy.Verdict{Outcome: outcome, Alone: h.amongSuspects}, s.now))
}

func (s *simulation) follow(p *pod, h *inHand, d policy.Decision) {
	if !h.killer && h.known.Attempts > h.unlucky {
		s.t.Fatalf("a good message was charged for another's crash: %+v", h.known.History)
	}
	switch d.Action {
	case policy.Offer:
		h.at = s.now.Add(d.Delay)
	case policy.Ack:
		if s.accounted[h.id] = true; h.amongSuspects {
			s.seen["a good suspect succeeded"]++
		}
		s.ack(p, h)
	default:
		h.decision, h.at = &d, s.after(2*policy.LossPause)
	}
}

func (s *simulation) store(h *inHand) {
	h.copied = true
	switch d := *h.decision; d.Action {
	case policy.DeadLetter, policy.Drop:
		if d.Reason != policy.Crashed || h.known.Attempts != s.config.MaxCycles+1 {
			s.t.Fatalf("%+v after %d charges, with %d cycles", d, h.known.Attempts, s.config.MaxCycles)
		}
		if s.accounted[h.id] = true; h.killer {
			s.seen["a killer was named"]++
		}
	case policy.KeepFirst, policy.Isolate, policy.Wait:
		fresh := *h.stored
		fresh.ledger, fresh.marked, fresh.taken, fresh.hadTurn = h.known, false, false, false
		fresh.amongSuspects, fresh.due = d.Action == policy.Isolate, s.now.Add(d.Delay)
		at := len(s.messages)
		if d.Action == policy.KeepFirst {
			at = 0
		}
		s.messages = slices.Insert(s.messages, at, &fresh)
	default:
		s.t.Fatalf("a crash led to %+v", d)
	}
}

func (s *simulation) ack(p *pod, h *inHand) {
	p.hands = slices.DeleteFunc(p.hands, func(other *inHand) bool { return other == h })
	s.messages = slices.DeleteFunc(s.messages, func(m *stored) bool { return m == h.stored })
}

func (s *simulation) next(amongSuspects bool) *stored {
	for _, m := range s.messages {
		if !m.taken && m.amongSuspects == amongSuspects && !m.due.After(s.now) {
			return m
		}
	}
	return nil
}

// read fills the prefetch, and takes a suspect when its time has come.
func (s *simulation) read(p *pod) {
	for m := s.next(false); m != nil && s.mayOffer(p) && len(p.hands) < 2*s.workers; m = s.next(false) {
		s.take(p, m)
	}
	suspect := s.next(true)
	wanted := suspect != nil && s.mayOffer(p)
	switch {
	case slices.ContainsFunc(p.hands, func(h *inHand) bool { return h.amongSuspects }):
	case !p.isolating:
		if p.isolating = wanted && p.isolation.Due(len(p.hands) > 0, s.now); p.isolating {
			p.isolation.Begin(s.now)
			p.hadTurn = false
		}
	case !wanted || p.hadTurn && !p.isolation.Continues(s.now):
		p.isolation.End(s.now)
		p.isolating = false
	case p.inFlight() == 0 && p.isolation.Calm(s.now):
		p.hadTurn = true
		p.isolation.Quiet(s.now)
		if h := s.take(p, suspect); h.decision == nil {
			suspect.hadTurn = true
			s.offer(p, h)
		}
	}
}

func (s *simulation) take(p *pod, m *stored) *inHand {
	h := &inHand{stored: m, known: m.ledger}
	m.taken, p.hands = true, append(p.hands, h)
	if !m.marked {
		return h
	}
	if d, lost := p.queue.Redelivered(&h.known, m.hadTurn, s.now); lost {
		if s.follow(p, h, d); m.amongSuspects {
			s.seen["a mark was charged"]++
		}
	}
	return h
}
