package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// evidence is what a replica knows of the app from all its messages. A failure says that
// the message or the app is at fault, and only other messages can say which.
type evidence struct {
	streak Streak
	groups groups
	rates  Rates
	burst  burst
	sharing

	started, lastSuccess  time.Time
	workedAt              time.Time // when the latest offer was made that has succeeded
	successes, inARow     int
	pausedAt, recoveredAt time.Time
	// proofs is how many more messages the successes so far can show to be bad.
	// One lucky success in an outage must not condemn all that failed before it.
	proofs int

	rejects        Period // that led to a pause
	rejectsRetried time.Time
	pausing        Period // the latest such rejects, kept for their provisional copies
}

// Witness is what has shown the app to work while a message failed. Its JSON form is a stored format.
type Witness struct {
	Since   time.Time `json:"since,omitzero"`   // the start of its first attempt that did not succeed
	Others  int       `json:"others,omitzero"`  // about so many messages have succeeded since
	Before  bool      `json:"before,omitzero"`  // others had, until that moment
	Beside  bool      `json:"beside,omitzero"`  // in an ordered queue: one that was offered after it had failed has succeeded
	Healthy bool      `json:"healthy,omitzero"` // the app's health check passed
	// Count is a replica's count of successes when the message last failed there, and Run tells that replica's run from others.
	Count int   `json:"count,omitzero"`
	Run   int64 `json:"run,omitzero"`
	All   int   `json:"all,omitzero"` // the count of all replicas at its second failure, by when it is known
}

// Doubt says that a message failed while too many others did. Its JSON form is a stored format.
type Doubt struct {
	Time   time.Time `json:"time,omitzero"`
	Share  float64   `json:"share,omitzero"`
	Failed int       `json:"failed,omitzero"` // the most messages that were failing at once
	Flaky  bool      `json:"flaky,omitzero"`  // and many of them succeeded on a later try
}

// latestSuccess is that of any replica.
func (q *Queue) latestSuccess() time.Time { return later(q.lastSuccess, q.others.LastSuccess) }

func (q *Queue) noteSuccess(l *Ledger, m Message, now time.Time) {
	q.lastSuccess, q.successes, q.inARow = q.settledAt, q.successes+1, q.inARow+1
	if !q.weighsEvidence() {
		return
	}
	// The success is proof against each message in a streak that was too short to pause the queue, and against one at least.
	if q.proofs++; q.status.State == Enabled {
		q.proofs += max(q.streak.length()-1, 0)
	}
	q.shareSuccess(now)
	q.streak.end(q.settledAt)
	q.noteGroupSuccess(m, now)
	if q.burst.succeed(l); l.Failed() && !l.Sample {
		q.rates.at(now, q.halfLife).Recovered++
	}
	// After a few failures, the rates forget them before a run is long enough, and only the messages' doubts are left.
	if q.inARow == healthyRun || q.rates.FirstFailed+q.others.Rates.FirstFailed > 0 && q.pooledRates(now).endedBy(q.inARow) {
		q.recover(now)
	}
}

// recover notes that the failures so far are over, and say nothing of those to come.
func (q *Queue) recover(now time.Time) {
	q.recoveredAt, q.rates, q.others.Rates = now.UTC(), Rates{}, Rates{}
	q.shareBy(now)
}

func (q *Queue) forgetFailures(now time.Time) {
	q.shareSuccess(now)
	q.streak.end(now.UTC())
	q.endGroups(now)
}

func (q *Queue) endGroups(now time.Time) {
	for _, name := range slices.Sorted(maps.Keys(q.groups.byName)) {
		g := q.groups.byName[name]
		q.resumeGroup(name, g, now)
		g.end(now.UTC())
	}
}

func (q *Queue) pooledRates(now time.Time) Rates {
	pooled := *q.rates.at(now, q.halfLife)
	pooled.add(*q.others.Rates.at(now, q.halfLife))
	return pooled
}

// observe counts a failure, whether or not it is charged.
func (q *Queue) observe(l *Ledger, a Attempt, now time.Time) {
	if l.Sample {
		return
	}
	if q.inARow = 0; !q.weighsEvidence() {
		return
	}
	if rates := q.rates.at(now, q.halfLife); l.Failed() {
		rates.RetriesFailed++
	} else {
		rates.FirstFailed++
	}
	q.failedAt = q.settledAt
	q.shareBy(now.Add(q.config.ProbeInterval))
	q.burst.fail(l, a, now)
	q.noteDoubt(l, now)
}

// noteDoubt keeps in the ledger that many fail. The rates forget that, and may have by the message's last attempt.
func (q *Queue) noteDoubt(l *Ledger, now time.Time) {
	// A cluster of poison is told by the successes that follow it.
	diluted := !l.Doubt.Flaky && float64(l.Doubt.Failed) <= 1.5*poisonShare*float64(l.Doubt.Failed+l.Witness.Others)
	if diluted || q.recoveredSince(l.Doubt.Time) {
		l.Doubt = Doubt{}
	}
	if r := q.pooledRates(now); r.manyFail() {
		flaky := r.share() >= brownoutShare && r.Recovered >= float64(min(q.config.After, 5))/2
		l.Doubt = Doubt{
			Time: now.UTC(), Share: math.Round(r.share()*100) / 100,
			Failed: max(int(r.FirstFailed), l.Doubt.Failed), Flaky: flaky || l.Doubt.Flaky,
		}
	}
}

func (q *Queue) recoveredSince(t time.Time) bool {
	return later(q.recoveredAt, q.others.RecoveredAt).After(t)
}

// witness brings the ledger's count of others' successes up to date.
func (q *Queue) witness(l *Ledger, a Attempt, now time.Time) {
	if q.started.IsZero() {
		q.started = now
	}
	w, run := &l.Witness, q.started.UnixNano()
	if len(l.History) == 0 {
		w.Since, w.Others = a.at.UTC(), q.successes-a.successes
	} else if w.Run == run {
		w.Others += q.successes - w.Count
	}
	all := q.witnessed + q.others.Successes
	if len(l.History) == 1 {
		w.All = all
	}
	if len(l.History) > 0 && q.latestSuccess().After(l.troubledSince(now)) {
		w.Others = max(w.Others, all-w.All, 1)
	}
	// The last messages before the traffic stops have no later success to show for it.
	gap := cmp.Or(w.Since, l.troubledSince(now)).Sub(q.latestSuccess())
	w.Before = w.Before || gap >= 0 && gap < min(q.config.cycleDelay(0)/2, 5*time.Second) && q.successes+q.others.Proofs >= 5
	w.Beside = q.config.Ordered && q.worksBeside(l, now)
	w.Count, w.Run, w.Healthy = q.successes, run, w.Healthy || q.health == passing
}

// excuse returns why the message must not be given up on yet, or "".
func (q *Queue) excuse(l *Ledger, c *Config, now time.Time) Spare {
	if q.handlingOff || c.Mode != ModePause && !c.Ordered || l.Cycle < c.MaxCycles || l.Sample {
		return ""
	}
	q.noteDoubt(l, now)
	since, w := l.troubledSince(now), l.Witness
	paused := now.Sub(later(q.pausedAt, q.others.PausedAt)) < q.memory
	unlucky := l.Doubt.Flaky && math.Pow(min(l.Doubt.Share, 0.97), float64(l.Attempts+1)) > negligible
	switch {
	case now.Sub(since) < c.MaxPause && (unlucky || paused && q.pooledRates(now).undecided()):
		return SparedBrownout
	case l.Grace.over(c.Grace(), now):
		return ""
	case l.Doubt.Share > 0:
		return SparedManyFail
	case q.health == passing, c.Ordered && q.worksBeside(l, now):
		return ""
	case !c.Ordered && (w.Others > 0 || w.Before || q.latestSuccess().After(since)):
		return ""
	default:
		return SparedNoEvidence
	}
}

// Evidence says why a dead letter is believed to be poison, or that there was no evidence.
func (l *Ledger) Evidence(reason Reason) string {
	last, w := l.latest(), l.Witness
	did := "failed " + times(l.Attempts)
	switch reason {
	case Exhausted:
	case Crashed:
		did = "took the app down when offered alone, and " + did
	case Rejected:
		if last.Rule > 0 {
			return fmt.Sprintf("rule %d calls its failure poison", last.Rule)
		} else if l.SecondTry {
			return "the app called it poison, and did so again after others had succeeded"
		}
		return "the app called it poison"
	case Imported:
		return "no evidence: it was imported from an error queue"
	case Unreadable:
		return "it cannot be decoded"
	default:
		return fmt.Sprintf("no evidence: it was not given up on for its failures (%s)", reason)
	}
	about := ""
	if slices.ContainsFunc(l.History, func(e Entry) bool { return e.Replica != last.Replica }) {
		about = "about "
	}
	switch {
	case l.Doubt.Share > 0:
		return fmt.Sprintf("no evidence: it %s while %.0f%% of all messages failed", did, 100*l.Doubt.Share)
	case w.Others == 1:
		return did + " while another succeeded"
	case w.Others > 1:
		return fmt.Sprintf("%s while %s%s others succeeded", did, about, humanize.Comma(int64(w.Others)))
	case w.Healthy:
		return did + " while the app's health check passed"
	case w.Before:
		return did + ", starting right after others had succeeded"
	default:
		return "no evidence: it " + did + ", and no other message is known to have succeeded meanwhile"
	}
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times", n)
}
