package history

import (
	"strings"
	"testing"
)

// calls makes a history from offers in their order. "a" is a failure of that message, and "+" a success of
// a new one. A "1" after either puts it on the second pod, and a "g" in another group than the others.
func calls(script string) *History {
	h, numbers := &History{Rules: rules}, map[byte]int{}
	for i, word := range strings.Fields(script) {
		n, seen := numbers[word[0]]
		offer := Offer{At: Time(i), Outcome: Failed, Pod: strings.Count(word, "1")}
		if word[0] == '+' {
			offer.Outcome, seen = Succeeded, false
		}
		if !seen {
			n, numbers[word[0]] = len(h.Messages), len(h.Messages)
			h.Messages = append(h.Messages, Message{Class: Good, Group: "tenant" + strings.Trim(word[1:], "1")})
		}
		h.Messages[n].Offers = append(h.Messages[n].Offers, offer)
	}
	return h
}

func TestStreaks(t *testing.T) {
	for name, c := range map[string]struct {
		script string
		want   int
	}{
		"too few messages":                   {"a b a b a b", 0},
		"enough":                             {"a b c", 3},
		"with their retries":                 {"a a b c a", 5},
		"retries that come in a bunch":       {"a + + b + + c + + a b c", 0},
		"a success may have been overtaken":  {"a + b c", 3},
		"two cannot":                         {"a + b + c", 0},
		"only those in it":                   {"x + + a b c + + y", 3},
		"on two pods":                        {"a b1 c", 3},
		"on one while the other works":       {"a +1 +1 b +1 +1 c", 3},
		"on two that work":                   {"a + +1 b1 + +1 c", 0},
		"in a group while others work":       {"ag + + bg + + cg + + x", 3},
		"in a group that works":              {"ag +g bg +g cg", 0},
		"a probe of a pod that stays paused": {"a b1 c1 +1 +1 x", 4},
		"but not once it has had a success":  {"a b1 c1 +1 +1 + x", 3},
	} {
		if got := Check(calls(c.script)).InStreaks; got != c.want {
			t.Errorf("%s: %d failures of %q are in streaks, want %d", name, got, c.script, c.want)
		}
	}
}

func TestFirstAttemptsThatAFaultHasRepeatedMakeAStreak(t *testing.T) {
	for name, c := range map[string]struct {
		faults  []Fault
		attempt int
		want    int
	}{
		"after a kill":        {[]Fault{{Began: 8, Ended: 8, Sidecars: 1}}, 1, 3},
		"as retries":          {[]Fault{{Began: 8, Ended: 8, Sidecars: 1}}, 2, 0},
		"with no fault":       {nil, 1, 0},
		"after an outage":     {[]Fault{{Began: 8, Ended: 8}}, 1, 0},
		"before a later kill": {[]Fault{{Began: 20, Ended: 20, Sidecars: 1}}, 1, 0},
	} {
		h := calls("a + + b + + c + + a1 b1 c1")
		h.Faults = c.faults
		for _, m := range h.Messages {
			m.Offers[len(m.Offers)-1].Attempt = c.attempt
		}
		if got := Check(h).InStreaks; got != c.want {
			t.Errorf("%s: %d failures are in streaks, want %d", name, got, c.want)
		}
	}
}

func TestOnlyAFailureInAStreakMayGoUncharged(t *testing.T) {
	for _, c := range []struct {
		script  string
		class   Class
		outcome Outcome
		want    int
	}{
		{"a b c + + a a a a a a", Bad, Failed, 0},
		{"a b c + + a a a a a a a", Bad, Failed, 1},
		{"a b + + a a a a a a", Bad, Failed, 1},
		{"a a a a a b c", Bad, Failed, 1},
		{"a b c + + a", Poison, Rejected, 0},
		{"a b + + a", Poison, Rejected, 1},
		{"a b c + + a a a a a a a", Killer, Crashed, 0},
		{"a b + + a a a a a a a", Killer, Crashed, 1},
	} {
		h := calls(c.script)
		a := &h.Messages[0]
		a.Class, a.Letters = c.class, []Letter{{}}
		for i := range a.Offers {
			a.Offers[i].Outcome = c.outcome
		}
		if report := Check(h); report.Count(Miscounted) != c.want {
			t.Errorf("%s in %q: want %d miscounted, got %v", c.class, c.script, c.want, report.Violations)
		}
	}
}
