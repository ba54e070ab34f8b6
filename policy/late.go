package policy

import "time"

const (
	// maxLapsed is how many lapsed offers can still take a success, and sharedLate how many late answers a tally holds.
	maxLapsed  = 1 << 16
	sharedLate = 256
)

// late lets the app's answer count after an offer has lapsed. The message may have been
// copied by then, so it is known by the tag in its ledger: two messages can have one id.
// Where replicas share no tallies, another that gets the copy offers it once more.
type late struct {
	tags    map[uint64]string  // by offer
	offers  []uint64           // oldest first
	answers map[string]Outcome // the late ones, by tag
	latest  []string           // the tags of the latest answers
}

// Lapse remembers an offer of a message that has a tag.
func (q *Queue) Lapse(offer uint64, l *Ledger) {
	t := &q.late
	if t.tags == nil {
		t.tags, t.answers = map[uint64]string{}, map[string]Outcome{}
	}
	t.tags[offer], t.offers = l.Tag, append(t.offers, offer)
	if len(t.offers) > maxLapsed {
		delete(t.answers, t.tags[t.offers[0]])
		delete(t.tags, t.offers[0])
		t.offers = t.offers[1:]
	}
}

// TakesLate reports whether an offer that has ended can still have this outcome.
func (q *Queue) TakesLate(offer uint64, o Outcome) bool {
	return o == Success && q.late.tags[offer] != ""
}

// AnswerLate notes a word from the app about an offer that has ended, and reports whether it is news.
func (q *Queue) AnswerLate(offer uint64, o Outcome, now time.Time) bool {
	t, tag := &q.late, q.late.tags[offer]
	if tag == "" || t.answers[tag] == Success || t.answers[tag] == o {
		return false
	}
	t.answers[tag], t.latest = o, append(t.latest[max(len(t.latest)+1-sharedLate, 0):], tag)
	if q.shareBy(now); o == Success {
		q.Succeed(&Ledger{}, nil, now)
	}
	return true
}

// SucceededLate reports whether the message is done, whatever else has become of it since.
func (q *Queue) SucceededLate(l *Ledger) bool {
	return l.Tag != "" && (q.late.answers[l.Tag] == Success || q.others.Late[l.Tag] == Success)
}

// LapseIsFailure reports whether the end of a lease is no loss, as the app has outlived one of this message before.
func (q *Queue) LapseIsFailure(l *Ledger) bool {
	if q.config.Mode == ModePause && l.Tag != "" && (q.late.answers[l.Tag] != "" || q.others.Late[l.Tag] != "") {
		l.Slow, l.Losses = true, 0
	}
	return l.Slow
}

func (t *late) shared() map[string]Outcome {
	if len(t.latest) == 0 {
		return nil
	}
	answers := map[string]Outcome{}
	for _, tag := range t.latest {
		answers[tag] = t.answers[tag]
	}
	return answers
}
