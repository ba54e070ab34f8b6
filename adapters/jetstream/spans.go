package jetstream

import (
	"cmp"
	"slices"
)

// span is a run of sequences: its first and its last.
type span [2]uint64

// spans is a set of sequences.
type spans []span

// above returns the sequences that are higher than floor, as spans that are sorted and apart.
func (s spans) above(floor uint64) (merged spans) {
	for _, next := range slices.SortedFunc(slices.Values(s), func(a, b span) int { return cmp.Compare(a[0], b[0]) }) {
		switch last := len(merged) - 1; {
		case next[1] <= floor:
		case last >= 0 && next[0] <= merged[last][1]+1:
			merged[last][1] = max(merged[last][1], next[1])
		default:
			merged = append(merged, span{max(next[0], floor+1), next[1]})
		}
	}
	return merged
}

// firstGap returns the lowest sequence, from the given one on, that s lacks. s must come from above.
func (s spans) firstGap(from uint64) uint64 {
	i, _ := slices.BinarySearchFunc(s, from, func(a span, sequence uint64) int { return cmp.Compare(a[1], sequence) })
	if i < len(s) && s[i][0] <= from {
		return s[i][1] + 1
	}
	return from
}
