package policy

import "time"

const (
	// A first attempt pays for one retry, and a success for retriesPerSuccess.
	retriesPerSuccess = 3
	maxRetryCredit    = 100
)

// throttle limits retries in a brown-out, as gRPC's retry budget does: the more calls
// fail, the fewer are made. Retries multiply again as soon as they succeed.
type throttle struct {
	credit   int
	nextFree time.Time // when one is allowed with no credit, to find out whether the app has recovered
}

func (t *throttle) earn(retries int) { t.credit = min(t.credit+retries, maxRetryCredit) }

// inBrownout reports whether the message has failed in a brown-out that is not known to be over.
func (q *Queue) inBrownout(l *Ledger, now time.Time) bool {
	return l.Doubt.Flaky && q.weighsEvidence() && !q.config.KeepsOrder() && !q.recoveredSince(l.Doubt.Time) && q.mayWait(l, now)
}

// throttled reports whether the message must not be retried now.
func (q *Queue) throttled(l *Ledger, now time.Time) bool {
	return q.throttle.credit == 0 && now.Before(q.throttle.nextFree) && q.inBrownout(l, now)
}

// payForAttempt is told of every attempt. Replicas share the free ones.
func (q *Queue) payForAttempt(l *Ledger, now time.Time) {
	switch t := &q.throttle; {
	case len(l.History) == 0:
		t.earn(1)
	case !q.inBrownout(l, now):
	case t.credit > 0:
		t.credit--
	default:
		t.nextFree = now.Add(2 * q.config.ProbeInterval * time.Duration(1+q.runningOthers(now)))
	}
}
