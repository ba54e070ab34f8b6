package door

import (
	"maps"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/policy"
)

func TestAttemptHeaders(t *testing.T) {
	for attempt, want := range map[policy.Attempt]map[string]string{
		{Number: 1}:                        {"Antidote-Attempt": "1", "Antidote-Cycle": "0"},
		{Number: 12, Cycle: 3, Last: true}: {"Antidote-Attempt": "12", "Antidote-Cycle": "3", "Antidote-Last-Attempt": "true"},
	} {
		if got := maps.Collect(AttemptHeaders(attempt)); !maps.Equal(got, want) {
			t.Errorf("%+v: %v, want %v", attempt, got, want)
		}
		allocations := testing.AllocsPerRun(10, func() {
			for name := range AttemptHeaders(attempt) {
				if !slices.Contains(AttemptHeaderNames, name) {
					t.Errorf("%s is not among the names that doors remove", name)
				}
			}
		})
		if allocations > 0 {
			t.Errorf("%+v: %v allocations", attempt, allocations)
		}
	}
}
