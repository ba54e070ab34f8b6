package rabbitmq

import (
	"sync/atomic"

	"go.uber.org/zap"
)

// talliesPerCompaction is how many tallies a process writes to a store before it removes those that were replaced.
const talliesPerCompaction = 100

// tallyWrites keeps a store's records short. Each write of a tally is one more message
// there, and a guard can write twenty a second.
type tallyWrites struct {
	count      atomic.Int64 // since the last compaction began
	compacting atomic.Bool
}

// noteTally counts a write, and compacts the records in the background when that is due.
func (s *store) noteTally() {
	t := &s.tallyWrites
	if t.count.Add(1) < talliesPerCompaction || !t.compacting.CompareAndSwap(false, true) {
		return
	}
	t.count.Store(0)
	s.workers.Go(func() {
		defer t.compacting.Store(false)
		if _, err := s.readRecords(s.life); err != nil && s.life.Err() == nil {
			s.log.Debug("cannot remove the tallies that were replaced", zap.String("queue", s.owner), zap.Error(err))
		}
	})
}
