package relay

import (
	"cmp"
	"slices"
)

// tagged is a value under a delivery tag.
type tagged[V any] struct {
	tag   uint64
	value V
}

// tags holds a channel's unsettled deliveries, in the order of their tags.
// Settling the oldest, as nearly all apps do, costs the same however many there are.
type tags[V any] []tagged[V]

func (t tags[V]) find(tag uint64) (int, bool) {
	if len(t) > 0 && t[0].tag == tag {
		return 0, true
	}
	return slices.BinarySearchFunc(t, tag, func(e tagged[V], tag uint64) int { return cmp.Compare(e.tag, tag) })
}

// add takes a tag above all the others.
func (t *tags[V]) add(tag uint64, value V) { *t = append(*t, tagged[V]{tag, value}) }

// restore puts back entries that were taken.
func (t *tags[V]) restore(entries ...tagged[V]) {
	*t = append(*t, entries...)
	slices.SortFunc(*t, func(a, b tagged[V]) int { return cmp.Compare(a.tag, b.tag) })
}

// take moves what a settlement covers to dst, by the broker's rules: its tag must
// be unsettled, except that zero with multiple means all.
func (t *tags[V]) take(dst []tagged[V], tag uint64, multiple bool) (_ []tagged[V], known bool) {
	all := *t
	i, known := all.find(tag)
	switch {
	case multiple && tag == 0:
		i = len(all) - 1
	case !known:
		return dst, false
	}
	if multiple {
		dst = append(dst, all[:i+1]...)
		clear(all[:i+1])
		*t = all[i+1:]
		return dst, true
	}
	dst = append(dst, all[i])
	if i < len(all)/2 {
		copy(all[1:], all[:i])
		clear(all[:1])
		*t = all[1:]
	} else {
		*t = slices.Delete(all, i, i+1)
	}
	return dst, true
}
