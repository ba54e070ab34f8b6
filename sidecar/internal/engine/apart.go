package engine

import (
	"math"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

const (
	// A batch of messages on trial has trialBatch of them. The next begins when they
	// have ended, or after trialWait, as the app may hold some on purpose.
	trialBatch = 32
	trialWait  = time.Second
)

// apart counts the offers of messages that the app should have only few of at once:
// those that have failed together, and those on trial after a second loss.
type apart struct {
	retries   int         // open offers of messages that have failed before
	retriedAt time.Time   // when the latest was made
	limits    map[int]int // how many of them have each limit on that number

	batch, trials int // the number of the present batch, and its open offers
	batchEnds     time.Time
}

func (g *Guard) noteOffered(m *message) {
	a := &g.apart
	if m.ledger.OnTrial() {
		if a.trials == 0 || !g.now().Before(a.batchEnds) {
			a.batch, a.trials, a.batchEnds = a.batch+1, 0, g.now().Add(trialWait)
		}
		m.trialBatch = a.batch
		a.trials++
	}
	if !m.ledger.Failed() {
		return
	}
	a.retries, a.retriedAt = a.retries+1, g.now()
	if m.retriesAtOnce = g.policy.RetriesAtOnce(&m.ledger); m.retriesAtOnce < math.MaxInt {
		if a.limits == nil {
			a.limits = map[int]int{}
		}
		a.limits[m.retriesAtOnce]++
	}
}

func (g *Guard) noteEnded(m *message) {
	a := &g.apart
	if m.trialBatch != 0 && m.trialBatch == a.batch {
		a.trials--
	}
	if m.retriesAtOnce != 0 {
		a.retries--
	}
	if a.limits[m.retriesAtOnce] > 1 {
		a.limits[m.retriesAtOnce]--
	} else {
		delete(a.limits, m.retriesAtOnce)
	}
	m.trialBatch, m.retriesAtOnce = 0, 0
}

// mustWaitApart is asked before an offer. A message also waits behind those that wait already, so that none starves.
func (g *Guard) mustWaitApart(m *message) bool {
	waiting := &m.backlog()[rankApart]
	if len(m.ledger.History) == 0 || m.isolated || m.list == waiting || !m.ledger.Failed() && !m.ledger.OnTrial() {
		return false
	}
	return !waiting.empty() || !g.hasRoomFor(m)
}

// hasRoomFor holds no message up for longer than isolation_wait, as the app may hold another on purpose.
func (g *Guard) hasRoomFor(m *message) bool {
	a := &g.apart
	if m.ledger.OnTrial() && a.trials >= trialBatch && !g.reached(a.batchEnds) {
		return false
	}
	limit := g.policy.RetriesAtOnce(&m.ledger)
	for other := range a.limits {
		limit = min(limit, other)
	}
	return !m.ledger.Failed() || a.retries < limit || g.reached(a.retriedAt.Add(g.Policy.IsolationWait))
}

// losses counts those that have come close together.
type losses struct {
	count int
	at    time.Time
}

// crowd counts a loss, and returns about how many messages are lost with it. The
// first loss of many knows of the rest only by how many may follow.
func (g *Guard) crowd(mayFollow int) int {
	l := &g.losses
	if g.now().Sub(l.at) > policy.LossPause {
		l.count = 0
	}
	l.count, l.at = l.count+1, g.now()
	return l.count + mayFollow
}
