package engine

import (
	"errors"

	"go.uber.org/zap"
)

// Disorder says why the order cannot be kept or, with no error, that it can again.
type Disorder struct{ Err error }

func (d Disorder) apply(g *Guard) {
	was := g.order.disorder
	if g.order.disorder = d.Err; d.Err != nil && (was == nil || was.Error() != d.Err.Error()) {
		g.log(zap.ErrorLevel, "the queue's order is not kept", zap.Error(d.Err))
	} else if d.Err == nil && was != nil {
		g.log(zap.InfoLevel, "the queue's order is kept again")
	}
}

// keylessLimit is how many messages, none of them with a key, point to a mistake in its name.
const keylessLimit = 20

var (
	errPriorities = errors.New("its messages have different priorities, and a queue that has priorities sends the higher ones first")
	errKeyless    = errors.New("no message so far has had the conversation_header; check its name")
)

// sample is what an ordered queue's messages have shown, which its broker may not.
type sample struct {
	messages int
	priority int // of the first
	keyed    bool
}

// noteSample is told of each message of the user's queue, with the id of its sequence.
func (g *Guard) noteSample(m *message, id string) {
	s, known := &g.sample, g.order.disorder
	if s.messages++; s.messages == 1 {
		s.priority = priorityOf(m.delivery)
	}
	switch s.keyed = s.keyed || id != ""; {
	case known == nil && priorityOf(m.delivery) != s.priority:
		Disorder{errPriorities}.apply(g)
	case known == nil && !s.keyed && s.messages >= keylessLimit:
		Disorder{errKeyless}.apply(g)
	case s.keyed && errors.Is(known, errKeyless):
		Disorder{}.apply(g)
	}
}
