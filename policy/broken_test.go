package policy_test

import (
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

func TestACallThatBreaksAloneIsJudgedByWhatTheDoorSaw(t *testing.T) {
	for _, c := range []struct {
		stayedUp, unread, suspect bool
		want                      policy.Outcome
	}{
		{want: policy.Loss},
		{unread: true, want: policy.Loss},
		{stayedUp: true, want: policy.Failure},
		{stayedUp: true, unread: true, want: policy.Unsent},
		{stayedUp: true, suspect: true, want: policy.Loss},
		{stayedUp: true, unread: true, suspect: true, want: policy.Loss},
	} {
		var breaks policy.Breaks
		call := breaks.Note(time.Unix(0, 0))
		call.StayedUp, call.Unread, call.Suspect = c.stayedUp, c.unread, c.suspect
		if got := breaks.Judge(call); got != c.want {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestCallsThatBreakTogetherAreLossesUnlessUnread(t *testing.T) {
	var breaks policy.Breaks
	note := func(now time.Time) policy.BrokenCall {
		call := breaks.Note(now)
		call.StayedUp = true
		return call
	}
	first := note(time.Unix(0, 0))
	unread := note(time.Unix(0, 1))
	unread.Unread = true
	last := note(first.WatchUntil.Add(-time.Millisecond))
	got := []policy.Outcome{breaks.Judge(first), breaks.Judge(unread), breaks.Judge(last)}
	got = append(got, breaks.Judge(note(last.WatchUntil)))
	if want := []policy.Outcome{policy.Loss, policy.Unsent, policy.Loss, policy.Failure}; !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
}
