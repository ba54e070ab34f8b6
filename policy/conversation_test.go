package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

func TestAFaultHasAPositiveCodeAndABoundedDescription(t *testing.T) {
	for fault, valid := range map[policy.Fault]bool{
		{Code: 1}: true, {Code: policy.MaxCode}: true, {Code: 1, Description: strings.Repeat("é", 3000)}: true,
		{Code: 0}: false, {Code: -1}: false, {Code: 1, Description: strings.Repeat("é", 3001)}: false,
	} {
		if err := fault.Check(); (err == nil) != valid {
			t.Errorf("code %d with %d bytes: %v", fault.Code, len(fault.Description), err)
		}
	}
}

func TestAnEndHoldsForItsTime(t *testing.T) {
	e := policy.Default().End(policy.Fault{Code: 1, Description: "\xff" + strings.Repeat("é", 4000)}, "ana", epoch)
	if want := "\uFFFD" + strings.Repeat("é", 2999); e.Description != want {
		t.Errorf("the description has %d bytes, want %d", len(e.Description), len(want))
	}
	if week := epoch.Add(7 * 24 * time.Hour); !e.Holds(week.Add(-1)) || e.Holds(week) || (policy.Ending{}).Holds(epoch) {
		t.Errorf("it holds until %s, want %s", e.Expires, week)
	}
}

func TestEveryValueHasAnIDOfItsOwnThatNamesItToo(t *testing.T) {
	seen := map[string]bool{}
	for _, value := range []string{"", "a", "A", "a\xff", "a\xfe", strings.Repeat("x", 255), strings.Repeat("x", 256), strings.Repeat("x", 257)} {
		id := policy.ConversationID(value)
		if seen[id] || len(id) > 255 || id != strings.ToValidUTF8(id, "") || policy.ConversationID(id) != id {
			t.Errorf("%.20q has the id %q", value, id)
		}
		seen[id] = true
	}
}
