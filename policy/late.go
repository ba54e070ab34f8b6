package policy

// maxLapsed is how many lapsed offers can still take a success.
const maxLapsed = 1 << 16

// Late lets the app's success count after an offer has lapsed. The message may
// have been copied by then, so it is known by the tag in its ledger: two messages
// can have one id. If another replica gets the copy, it is offered once more.
// The zero value is ready.
type Late struct {
	tags    map[uint64]string  // by offer
	offers  []uint64           // oldest first
	answers map[string]Outcome // the late ones, by tag
}

// Lapse remembers an offer of a message that has a tag.
func (t *Late) Lapse(offer uint64, l *Ledger) {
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

// Takes reports whether an offer that has ended can still have this outcome.
func (t *Late) Takes(offer uint64, o Outcome) bool { return o == Success && t.tags[offer] != "" }

// Answer notes a word from the app about an offer that has ended, and reports whether it is news.
func (t *Late) Answer(offer uint64, o Outcome) bool {
	tag := t.tags[offer]
	isNew := tag != "" && t.answers[tag] != Success && t.answers[tag] != o
	if isNew {
		t.answers[tag] = o
	}
	return isNew
}

// Succeeded reports whether the message is done, whatever else has become of it since.
func (t *Late) Succeeded(l *Ledger) bool { return l.Tag != "" && t.answers[l.Tag] == Success }

// LapseIsFailure reports whether the end of a lease is no loss, as the app has outlived one of this message before.
func (q *Queue) LapseIsFailure(t *Late, l *Ledger) bool {
	if q.config.Mode == ModePause && l.Tag != "" && t.answers[l.Tag] != "" {
		l.Slow, l.Losses = true, 0
	}
	return l.Slow
}
