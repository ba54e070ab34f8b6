package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func TestMistakesInPickingAreRefusedBeforeTheBrokerIsAsked(t *testing.T) {
	t.Parallel()
	nobody := "amqp://" + testbroker.FreeAddr(t)
	for line, says := range map[string]string{
		"list orders --since yesterday":           "want an age",
		"list orders --since 1h --until 2h":       "earlier than",
		"list orders --reason tired":              "want one of",
		"list orders --header tenant":             "name=value",
		"list orders --limit -1":                  "negative",
		"groups orders --by colour":               "group by",
		"delete orders --subject a --subject b":   "once",
		"delete orders --search= --all":           "empty",
		"delete orders abc --all":                 "give one of them",
		"redrive orders --from= --all":            "empty",
		"redrive orders --from - ":                "add --yes",
		"redrive orders --from testdata/nonesuch": "no such file",
		"redrive orders --all --rate -5":          "a rate",
		"redrive orders --all --rate NaN":         "a rate",
	} {
		if said := wantExit(t, exitUsage, strings.Fields("dlq "+line+" --broker "+nobody)...); !strings.Contains(said, says) {
			t.Errorf("%s: want %q in:\n%s", line, says, said)
		}
	}
}

func TestMomentsAreReadAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "02 09:30", "1D": "01 11:00", "2026-03-02": "01 23:00", "2026-03-02 09:15": "02 08:15",
		"2026-03-02t09:15z": "02 09:15", "2026-03-02T09:15:00.5-02:00": "02 11:15",
		"0": "", "5": "", "-1h": "", "1M": "", "02/03/2026": "",
	} {
		if got, ok := parseTimeOrAge(text, now); ok != (want != "") || ok && got.UTC().Format("02 15:04") != want {
			t.Errorf("%q: got %v, %v; want %q", text, got, ok, want)
		}
	}
}

func TestAMessageIsShownAsTextWhateverItHolds(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		`{"a":[1]}`:                 "(9 bytes of JSON)\n  {\n    \"a\": [\n",
		"\x1b[2Jred\r\nBody\u202e":  "  \\u001b[2Jred\n  Body\\u202e\n",
		"\xff\x00ab":                "(4 bytes of binary)\n  00000000  ff 00 61 62",
		strings.Repeat("[", 20_000): "--full shows the rest",
		"":                          "Body (empty)",
	} {
		var got strings.Builder
		s := session{screen: terminal.Of(&got)}
		err := s.showMessage(messageView{body: []byte(body), lastError: "\x1b]0;title\a", headers: operator.Fields{{Name: "a\nb", Text: "\x9b"}}})
		if err != nil || !strings.Contains(got.String(), want) || strings.ContainsAny(got.String(), "\x1b\a\r\u202e") || got.Len() > 5000 {
			t.Errorf("%.20q: want %q in:\n%.500s", body, want, &got)
		}
	}
}

func TestHistorySaysWhyAnAttemptWasSpared(t *testing.T) {
	t.Parallel()
	for want, entry := range map[string]policy.Entry{
		"failure":         {Charged: true},
		"failure, rule 2": {Charged: true, Rule: 2},
		"failure, free, spared: its group was paused":     {Spared: policy.SparedGroup},
		"failure, free, rule 1, spared: the rule says so": {Spared: policy.SparedRule, Rule: 1},
		"failure, spared: of_a_newer_release":             {Charged: true, Spared: "of_a_newer_release"},
	} {
		entry.Outcome = policy.Failure
		if row := historyRow(entry); !slices.Contains(row, want) {
			t.Errorf("got %q, want %q in it", row, want)
		}
	}
}

func TestCompletionKnowsQueuesAndChoices(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	wantExit(t, exitFine, "disable", q.Name, "--broker", q.URL)
	for line, want := range map[string]string{
		"peek --broker " + q.URL + " ORD":                                          q.Name + "\n:4\n",
		"dlq list --queue orders --broker amqp://" + testbroker.FreeAddr(t) + " o": "orders\n:4\n",
		"peek o":                    ":4\n",
		"poison-handling orders of": "off\n:4\n",
		"dlq groups orders --by e":  "error\n",
		"dlq redr":                  "redrive\t",
	} {
		if said := wantExit(t, exitFine, strings.Fields("__complete "+line)...); !strings.HasPrefix(said, want) {
			t.Errorf("%s: got %q, want %q", line, said, want)
		}
	}
}
