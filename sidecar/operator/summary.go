package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

const (
	// A summary stays small however varied the letters are.
	maxGroups, maxGroupBytes = 10_000, 8 << 20
	maxBuckets               = 60
)

// Summary counts dead letters by group and by when they died.
type Summary struct {
	Total  int     `json:"total"`
	Groups []Group `json:"groups"` // the largest first
	// Others counts the letters of groups that came after the first 10,000.
	Others    int       `json:"others"`
	Histogram Histogram `json:"histogram"`
}

// Group is the dead letters that share a key. [Filter.Groups] picks them.
type Group struct {
	Key     string    `json:"key"`
	Count   int       `json:"count"`
	First   time.Time `json:"first_dead_at"`
	Last    time.Time `json:"last_dead_at"`
	Example string    `json:"example_id"` // the first of them
}

// Histogram counts deaths in at most 60 equal spans of time, one after the other.
type Histogram struct {
	Start   time.Time `json:"start,omitzero"`
	Seconds int64     `json:"bucket_seconds"`
	Counts  []int     `json:"counts"`
}

// Summarize reads the dead letters that f picks, once. Those that it cannot
// decode are left out, and make it return [ErrUndecodable] beside the summary.
func (o Operator) Summarize(ctx context.Context, name string, f Filter, by Grouping) (Summary, error) {
	by, err := ParseGrouping(string(by))
	if err != nil {
		return Summary{}, err
	}
	t := newTally(by)
	err = o.eachDecoded(ctx, name, f, func(d *broker.DeadLetter) error { t.add(d); return nil })
	return t.summary(), err
}

type tally struct {
	by            Grouping
	groups        map[string]*Group
	keyBytes      int
	total, others int
	deaths        timeline
}

func newTally(by Grouping) *tally {
	return &tally{by: by, groups: map[string]*Group{}, deaths: timeline{width: 1, counts: map[int64]int{}}}
}

func (t *tally) add(d *broker.DeadLetter) { t.addAs(t.by.keyOf(d), d) }

func (t *tally) addAs(key string, d *broker.DeadLetter) {
	at := d.Death.Time
	t.total++
	t.deaths.add(at)
	g := t.groups[key]
	if g == nil {
		if len(t.groups) == maxGroups || t.keyBytes > maxGroupBytes {
			t.others++
			return
		}
		g = &Group{Key: key, First: at, Last: at, Example: d.ID}
		t.groups[key] = g
		t.keyBytes += len(key)
	}
	if g.Count++; at.Before(g.First) {
		g.First = at
	} else if at.After(g.Last) {
		g.Last = at
	}
}

func (t *tally) summary() Summary {
	s := Summary{Total: t.total, Others: t.others, Groups: []Group{}, Histogram: t.deaths.histogram()}
	for g := range maps.Values(t.groups) {
		s.Groups = append(s.Groups, *g)
	}
	slices.SortFunc(s.Groups, func(a, b Group) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Key, b.Key)) })
	return s
}

// timeline is a histogram that widens its buckets as its span grows.
type timeline struct {
	width       int64         // in seconds
	counts      map[int64]int // by Unix time ÷ width
	first, last int64         // in Unix time
}

// widths are round, and each is a multiple of the one before. After a day they double.
var widths = []int64{1, 5, 15, 60, 5 * 60, 15 * 60, 3600, 3 * 3600, 6 * 3600, 24 * 3600}

func (t *timeline) add(at time.Time) {
	second := max(at.Unix(), 0)
	if len(t.counts) == 0 {
		t.first = second
	}
	t.first, t.last = min(t.first, second), max(t.last, second)
	for t.last/t.width-t.first/t.width >= maxBuckets {
		wider := 2 * t.width
		if i := slices.Index(widths, t.width); i >= 0 && i+1 < len(widths) {
			wider = widths[i+1]
		}
		merged := map[int64]int{}
		for bucket, n := range t.counts {
			merged[bucket*t.width/wider] += n
		}
		t.width, t.counts = wider, merged
	}
	t.counts[second/t.width]++
}

func (t *timeline) histogram() Histogram {
	h := Histogram{Seconds: t.width, Counts: []int{}}
	if len(t.counts) == 0 {
		return h
	}
	h.Start = time.Unix(t.first/t.width*t.width, 0).UTC()
	for bucket := t.first / t.width; bucket <= t.last/t.width; bucket++ {
		h.Counts = append(h.Counts, t.counts[bucket])
	}
	return h
}
