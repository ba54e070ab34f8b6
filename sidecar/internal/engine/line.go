package engine

import (
	"container/heap"
	"time"
)

// line is a heap of sequences, by the time of their turns.
type line []*sequence

func (l *line) Len() int           { return len(*l) }
func (l *line) Less(i, j int) bool { return (*l)[i].turnAt.Before((*l)[j].turnAt) }

func (l *line) Swap(i, j int) {
	all := *l
	all[i], all[j] = all[j], all[i]
	all[i].index, all[j].index = i, j
}

func (l *line) Push(x any) {
	s := x.(*sequence)
	s.line, s.index, *l = l, len(*l), append(*l, s)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	s := (*l)[last]
	(*l)[last], *l, s.line = nil, (*l)[:last], nil
	return s
}

func (l *line) take() *sequence { return heap.Pop(l).(*sequence) }

func (s *sequence) join(l *line, turnAt time.Time) {
	s.turnAt = turnAt
	heap.Push(l, s)
}

func (s *sequence) leaveLine() {
	if s.line != nil {
		heap.Remove(s.line, s.index)
	}
}
