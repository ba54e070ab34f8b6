package operator

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/antidote-mq/antidote/policy"
)

// maxPreview is how many bytes of a body or an error a [Row] has.
const maxPreview = 240

// Breakdown is some of the groups of a [Snapshot]'s letters.
type Breakdown struct {
	Total      int           `json:"total"`
	GroupCount int           `json:"group_count"`
	Groups     []GroupInTime `json:"groups"` // the largest first
	Others     int           `json:"others"` // as in [Summary]
	Histogram  Histogram     `json:"histogram"`
}

// GroupInTime is a group, with its share of each bucket of the histogram.
type GroupInTime struct {
	Group
	Counts []int `json:"counts"`
}

// Page is a part of a list of dead letters, oldest first.
type Page struct {
	Total     int       `json:"total"` // on all pages
	Letters   []Row     `json:"letters"`
	Histogram Histogram `json:"histogram"`
}

// Row is a dead letter in brief.
type Row struct {
	ID        string        `json:"id"`
	MessageID string        `json:"message_id"`
	Subject   string        `json:"subject"`
	Reason    policy.Reason `json:"reason"`
	Error     string        `json:"error"`
	Attempts  int           `json:"attempts"`
	DeadAt    time.Time     `json:"dead_at"`
	BodyBytes int           `json:"body_bytes"`
	Preview   string        `json:"preview"` // how the body begins, if it is text and was kept
}

// decoded returns all that f picks but for its Offset and Limit, and for letters that cannot be decoded.
func (s *Snapshot) decoded(f Filter) ([]*snapshotLetter, error) {
	if _, err := newPicker(f); err != nil {
		return nil, err
	}
	f.Offset, f.Limit = 0, 0
	picked, _, err := s.pick(f)
	return slices.DeleteFunc(picked, func(k *snapshotLetter) bool { return k.Err != nil }), err
}

// window returns what f's Offset and Limit leave of a list.
func window[T any](all []T, f Filter) []T {
	all = all[min(f.Offset, len(all)):]
	if f.Limit > 0 {
		return all[:min(f.Limit, len(all))]
	}
	return all
}

// Breakdown groups the letters that f picks. Its Offset and Limit count groups.
func (s *Snapshot) Breakdown(f Filter, by Grouping) (Breakdown, error) {
	by, err := ParseGrouping(string(by))
	if err != nil {
		return Breakdown{}, err
	}
	letters, err := s.decoded(f)
	if err != nil {
		return Breakdown{}, err
	}
	t, keys := newTally(by), make([]string, len(letters))
	for i, k := range letters {
		if keys[i] = k.errorKey; by != ByError {
			keys[i] = by.keyOf(&k.DeadLetter)
		}
		t.addAs(keys[i], &k.DeadLetter)
	}
	sum := t.summary()
	b := Breakdown{Total: sum.Total, GroupCount: len(sum.Groups), Groups: []GroupInTime{}, Others: sum.Others, Histogram: sum.Histogram}
	shares := map[string][]int{}
	for _, g := range window(sum.Groups, f) {
		shares[g.Key] = make([]int, len(sum.Histogram.Counts))
		b.Groups = append(b.Groups, GroupInTime{g, shares[g.Key]})
	}
	for i, k := range letters {
		if counts := shares[keys[i]]; counts != nil {
			counts[(max(k.Death.Time.Unix(), 0)-sum.Histogram.Start.Unix())/sum.Histogram.Seconds]++
		}
	}
	return b, nil
}

// Page lists the letters that f picks.
func (s *Snapshot) Page(f Filter) (Page, error) {
	letters, err := s.decoded(f)
	if err != nil {
		return Page{}, err
	}
	deaths := newTally(ByError).deaths
	for _, k := range letters {
		deaths.add(k.Death.Time)
	}
	page := Page{Total: len(letters), Letters: []Row{}, Histogram: deaths.histogram()}
	for _, k := range window(letters, f) {
		row := Row{
			ID: k.ID, MessageID: k.Message.ID, Subject: k.Message.Subject, Reason: k.Death.Reason,
			Error: preview(k.Ledger.LastError()), Attempts: k.Ledger.Attempts, DeadAt: k.Death.Time, BodyBytes: k.size,
		}
		if body := k.Message.Body; utf8.Valid(body) {
			row.Preview = preview(string(body[:min(len(body), maxPreview+1)]))
		}
		page.Letters = append(page.Letters, row)
	}
	return page, nil
}

func preview(text string) string {
	if len(text) <= maxPreview {
		return text
	}
	return strings.ToValidUTF8(text[:maxPreview], "") + "…"
}
