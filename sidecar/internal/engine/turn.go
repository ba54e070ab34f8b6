package engine

import (
	"slices"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// stillHeld is the outcome of a suspect that outlasts isolation_wait.
const stillHeld = "held"

// outlast lets other messages resume while the app still has the suspect.
func (g *Guard) outlast(m *message) {
	i := &g.engine.isolation
	i.outlasted = append(i.outlasted, m)
	if m.turn = policy.Outlasted(!m.heardAt.IsZero()); m.turn == policy.TurnHeld {
		g.reportTurn(m, stillHeld)
	}
}

// Heard says that the app is alive, and has asked for more time with an offer. See [door.Attachment].
type Heard struct{ ID uint64 }

func (h Heard) apply(g *Guard) {
	m := g.engine.byOffer[h.ID]
	if m == nil || m.turn == policy.TurnLapsed {
		g.policy.AnswerLate(h.ID, policy.Failure, g.now())
	}
	if m == nil {
		return
	}
	if m.turn == policy.TurnSilent {
		g.reportTurn(m, stillHeld)
	}
	if m.heardAt = g.now(); m.turn.InDoubt() {
		m.turn = policy.TurnLived
	}
}

// lapse is a suspect whose lease ended after its turn. It stays offered until it is judged.
type lapse struct {
	policy.Lapse
	message *message
	verdict door.Verdict
}

func (g *Guard) awaitWitnesses(m *message, v door.Verdict) {
	e := g.engine
	m.turn = policy.TurnLapsed
	g.policy.Lapse(m.offer, &m.ledger)
	l := policy.Lapse{Offer: m.offer, LastWitness: e.lastOffer, OfferedAt: m.offeredAt, At: e.now}
	e.isolation.lapses = append(e.isolation.lapses, lapse{l, m, v})
}

func (e *Engine) judgeLapses() {
	i := &e.isolation
	for _, l := range slices.Clone(i.lapses) { // Settling removes a lapse.
		if m := l.message; e.draining || !l.awaitsWitness() || e.reached(l.Deadline()) {
			if i.WasAlone(l.Lapse) {
				m.turn = policy.TurnAlone
			}
			m.guard.settle(m, l.verdict)
			m.guard.touch()
		}
	}
}

func (l lapse) awaitsWitness() bool {
	for m := l.message.next; m != nil && m.offer <= l.LastWitness; m = m.next {
		if l.Awaits(m.offer, m.heardAt) {
			return true
		}
	}
	return false
}

// endTurn is told of the end of every offer, and reports whether m has been alone until now.
func (g *Guard) endTurn(m *message, outcome policy.Outcome) (wasAlone bool) {
	i, was := &g.engine.isolation, m.turn
	if was == policy.NoTurn {
		return false
	}
	if m.turn = policy.NoTurn; outcome == policy.Success {
		g.suspects.cleared = m.ledger.Tag
	}
	i.outlasted = slices.DeleteFunc(i.outlasted, func(other *message) bool { return other == m })
	i.lapses = slices.DeleteFunc(i.lapses, func(l lapse) bool { return l.message == m })
	switch {
	case outcome == policy.Unsent:
	case was == policy.TurnAlone:
		g.reportTurn(m, string(outcome))
	case was == policy.TurnSilent, was == policy.TurnLapsed && !m.heardAt.IsZero():
		g.reportTurn(m, stillHeld)
	}
	return was == policy.TurnAlone
}
