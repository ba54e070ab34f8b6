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

var errPriorities = errors.New("its messages have different priorities, and a queue that has priorities sends the higher ones first")

// notePriority is told of each message of an ordered queue, as a broker may not show whether it sorts them.
func (g *Guard) notePriority(m *message) {
	if p := priorityOf(m.delivery) + 1; g.priority == 0 {
		g.priority = p
	} else if p != g.priority && g.order.disorder == nil {
		Disorder{errPriorities}.apply(g)
	}
}
