package policy

// maxLapsed is how many lapsed offers can still take a success.
const maxLapsed = 1 << 16

// Late lets the app's success count after an offer has lapsed. The message may
// have been copied by then, so it is known by the tag in its ledger: two messages
// can have one id. If another replica gets the copy, it is offered once more.
// The zero value is ready.
type Late struct {
	tags      map[uint64]string // by offer
	offers    []uint64          // oldest first
	succeeded map[string]bool   // by tag
}

// Lapse remembers an offer of a message that has a tag.
func (t *Late) Lapse(offer uint64, l *Ledger) {
	if t.tags == nil {
		t.tags, t.succeeded = map[uint64]string{}, map[string]bool{}
	}
	t.tags[offer], t.offers = l.Tag, append(t.offers, offer)
	if len(t.offers) > maxLapsed {
		delete(t.succeeded, t.tags[t.offers[0]])
		delete(t.tags, t.offers[0])
		t.offers = t.offers[1:]
	}
}

// Takes reports whether an offer that has ended can still have this outcome.
func (t *Late) Takes(offer uint64, o Outcome) bool { return o == Success && t.tags[offer] != "" }

// Succeed notes a success that [Late.Takes], and reports whether it is the message's first.
func (t *Late) Succeed(offer uint64) bool {
	first := !t.succeeded[t.tags[offer]]
	t.succeeded[t.tags[offer]] = true
	return first
}

// Succeeded reports whether the message is done, whatever else has become of it since.
func (t *Late) Succeeded(l *Ledger) bool { return l.Tag != "" && t.succeeded[l.Tag] }
