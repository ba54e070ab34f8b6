package policy

import "time"

// streak counts the different messages that have failed since the last success,
// which tells an outage from bad messages. A message that fails both before and
// after a success is known to be bad and is left out, so that a wave of retries
// starts no pause.
type streak struct {
	failing     map[int64]bool // by the time of each message's first failure
	lastSuccess time.Time
	// evidence is how many more messages the successes so far can show to be bad.
	// One lucky success in an outage must not condemn all that failed before it.
	evidence int
}

// succeed ends the streak. The success is evidence against each message in a
// streak that was too short to pause the queue, and against one at least.
func (s *streak) succeed(now time.Time) {
	s.evidence += max(1, len(s.failing))
	s.failing, s.lastSuccess = nil, now
}

// fail counts a charged failure of l's message, and returns the streak's length.
func (s *streak) fail(l *Ledger, now time.Time) int {
	switch first := l.firstFailure(now); {
	case l.KnownBad:
	case first.Before(s.lastSuccess) && s.evidence > 0:
		s.evidence--
		l.KnownBad = true
	default:
		if s.failing == nil {
			s.failing = map[int64]bool{}
			// A new message that fails right after a success is marked at once, as its retry may
			// reach a sidecar that has seen no success. It counts here, as it may begin an outage.
			l.KnownBad = !s.lastSuccess.IsZero() && first.After(s.lastSuccess)
		}
		s.failing[first.UnixNano()] = true
	}
	return len(s.failing)
}
