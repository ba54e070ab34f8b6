//go:build bench

package bench

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// TestAgainst measures every door with this build and with another one.
func TestAgainst(t *testing.T) {
	if *against == "" {
		t.Skip("-against names no other build")
	}
	other := otherBuild(t)
	tb := newTable(t, "This build against "+*against,
		"Queue and body", "Door", "Other, messages/s", "This, messages/s", "This over other", "Other, CPU µs", "This, CPU µs")
	for _, b := range usualWork {
		for _, w := range []way{listener, push, pull} {
			door := strings.TrimPrefix(w.name, "antidote ")
			t.Run(b.String()+" "+door, func(t *testing.T) {
				// The rounds are doubled, so that each build goes first equally often.
				all := race(t, b, 2**rounds, []way{w.withBuild("other", other), w.withBuild("this", *ownPath)})
				if theirs, ours := all["other"], all["this"]; len(theirs.rate) > 0 && len(ours.rate) > 0 {
					tb.add(b.String(), door, theirs.rate.wholeSpread(), ours.rate.wholeSpread(),
						ours.rate.over(theirs.rate).spread(), theirs.cpu.whole(), ours.cpu.whole())
				}
			})
		}
	}
}

// otherBuild returns the program that -against names. A commit is built afresh, as
// this tree is, so that the two builds have the same compiler and flags.
func otherBuild(t *testing.T) string {
	if _, err := os.Stat(*against); err == nil && filepath.IsAbs(*against) {
		return *against
	}
	program := filepath.Join(t.TempDir(), "antidote")
	rig.BuildCommit(t, *against, program)
	return program
}

// withBuild returns the way under another name, with program as its sidecar.
func (w way) withBuild(name, program string) way {
	return way{name, func(t *testing.T, s setup) *rig.Process {
		s.program = program
		return w.start(t, s)
	}}
}
