package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/policy"
)

const someRules = `policy:
  rules:
    - {status: [400, 404], then: Dead_Letter}
    - error: "*deadlock*"
      retry_cycle_delay: [200ms, 1s]
    - {subject: "reports.?", header: {tenant: "essai-é*", tier: 3}, receive_retry_count: unlimited, max_retry_cycles: 0}`

func TestRulesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	for _, saved := range append(asSaved(someRules), asUTF16(someRules)) {
		rules := input{file: saved}.mustLoad(t).Policy.Rules
		wantEqual(t, policy.Rule{Statuses: []int{400, 404}, Then: policy.ThenDeadLetter}, rules[0])
		wantEqual(t, []time.Duration{200 * time.Millisecond, time.Second}, rules[1].CycleDelays)
		wantEqual(t, []*int{nil, nil, new(policy.Unlimited), new(0)},
			[]*int{rules[1].RetryCount, rules[1].MaxCycles, rules[2].RetryCount, rules[2].MaxCycles})
		wantEqual(t, []string{"*deadlock*", "reports.?", "essai-é*", "3"},
			[]string{GlobOf(rules[1].Error), GlobOf(rules[2].Subject), GlobOf(rules[2].Headers["tenant"]), GlobOf(rules[2].Headers["tier"])})
		if !rules[1].Error.MatchString("HTTP 500: trace\nthe deadlock\nof a.b") || rules[2].Subject.MatchString("reports.12") {
			t.Errorf("%q: a glob matches the wrong texts", saved)
		}
	}
}

func TestAGlobIsShownAsItWasWritten(t *testing.T) {
	for _, glob := range []string{`a.*.b`, `?*?`, `C:\*\.x\\`, `^[a]+(b)|{c}$`, `.`, `$`} {
		wantEqual(t, glob, GlobOf(compileGlob(glob)))
	}
}

func TestAQueuesRulesReplaceTheTopLevelOnes(t *testing.T) {
	c := input{flags: `--rules [{"status":401,"then":"ack"}]`, file: `
x-gone: &gone {status: 410, then: ack}
policy: {rules: [{status: 400, then: ack}]}
queues:
  - name: inherits
  - {name: own, policy: {rules: [*gone, {<<: *gone, status: 404}]}}
  - {name: none, policy: {rules: []}}
`}.mustLoad(t)
	statuses := map[string][]int{}
	for _, q := range c.Queues {
		for _, r := range q.Policy.Rules {
			statuses[q.Name] = append(statuses[q.Name], r.Statuses...)
		}
	}
	wantEqual(t, map[string][]int{"inherits": {401}, "own": {410, 404}}, statuses)
}

func TestABadRuleIsNamedWithItsLine(t *testing.T) {
	for rule, want := range map[string]string{
		`{then: ack}`:   "policy.rules[1]: want a condition",
		`{status: 400}`: "policy.rules[1]: say what follows",
		`{status: 400, then: ack, max_retry_cycles: 1}`:             "not both",
		`{status: 400, max_retry_cycles: 0, retry_cycle_delay: 1s}`: "there is no cycle",
		`{status: 200, then: ack}`:                                  "policy.rules[1].status: want the HTTP status of a failure",
		`{status: [400, 4xx], then: ack}`:                           `item 2: want the HTTP status of a failure, from 300 to 599, not "4xx"`,
		`{status: [], then: ack}`:                                   "want from 1 to 100",
		`{status: 400, then: drop}`:                                 "want dead-letter, ack or wait",
		`{stauts: 400, then: ack}`:                                  "did you mean status?",
		`{headers: {a: b}, then: ack}`:                              "did you mean header?",
		`{status: 400, status: 404, then: ack}`:                     "already set",
		`{status: 400, error: null, then: ack}`:                     "policy.rules[1].error: want a value",
		`{status: 400, error: "", then: ack}`:                       "want a glob",
		`{error: *deadlock*, then: ack}`:                            "put quotes around a glob",
		`{error: [a, b], then: ack}`:                                "want a single value",
		`{subject: orders.>, then: ack}`:                            "want * in place of > or #",
		`{subject: "orders.#", then: ack}`:                          "want * in place of > or #",
		`{header: tenant, then: ack}`:                               "names, each with a glob",
		`{header: {}, then: ack}`:                                   "names, each with a glob",
		`{header: {tenant:a}, then: ack}`:                           "a space after the colon",
		`{header: {tenant: a, Tenant: b}, then: ack}`:               "header.Tenant: this header is named twice",
		`ack`: `want lines of "key: value"`,
		``:    `want lines of "key: value"`,

		"{then: ack, error: " + strings.Repeat("x", 1001) + "}":       "1 to 1000 bytes",
		"{then: ack, status: [" + strings.Repeat("400,", 101) + "]}":  "from 1 to 100",
		"{then: ack, header: {" + strings.Repeat("a: b,", 101) + "}}": "from 1 to 100",
	} {
		_, _, err := input{file: "policy:\n  rules:\n  - {status: 500, then: wait}\n  - " + rule}.load(t)
		if err == nil || !strings.Contains(err.Error(), "a.yaml:4: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80s:\n got %v\nwant line 4, with: %s", rule, err, want)
		}
	}
}

func TestOtherOutageKeysAreRefusedWithTheirCause(t *testing.T) {
	const cycles = "policy:\n  rules: [{status: 503, max_retry_cycles: 2}]\n"
	for in, want := range map[input]string{
		{file: "policy:\n  rules: {status: 400, then: ack}"}:                     "a.yaml:2: policy.rules: want a list",
		{file: "policy:\n  rules:\n" + strings.Repeat("  - {then: ack}\n", 101)}: "at most 100 rules",
		{file: "policy: {rules: [&r {<<: *r}]}"}:                                 "refer to themselves",
		{file: cycles + "  max_retry_cycles: 0"}:                                 "a.yaml:2: policy.rules[0]: a retry cycle lets later messages pass",
		{file: cycles + "queues: [{name: a, policy: {preset: service-broker}}]"}: `the queue "a", which has no rules of its own, keeps their order`,
		{file: "policy:\n  group_by: tenant"}:                                    "a.yaml:2: policy.group_by: want subject, header:NAME or none",
		{file: "policy:\n  group_by: header: tenant"}:                            "a.yaml:2: write header:NAME with no space",
		{file: "policy:\n  app_health_url: http://app/"}:                         "it belongs at the top level",

		{flags: "--rules [{"}:                          "--rules: policy.rules: want a list in YAML or JSON",
		{variables: `ANTIDOTE_RULES=[{"then":"ack"}]`}: "ANTIDOTE_RULES: policy.rules[0]: want a condition",
		{flags: "--group-by header:"}:                  "want subject, header:NAME or none",
		{flags: "--outage-grace -1ns"}:                 "want a duration from 0",
		{flags: "--max-rate 2"}:                        "such as 2/s",
		{flags: "--max-rate 0/s"}:                      "from 1/h to 1000000/s",
		{flags: "--max-rate 0.9/h"}:                    "from 1/h",
		{flags: "--max-rate 1000001/s"}:                "to 1000000/s",
		{flags: "--app-health-url app:80/up"}:          "begins with http:// or https://",
	} {
		if _, _, err := in.load(t); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200q:\n got %v\nwant one line with: %s", in, err, want)
		}
	}
}

func TestAWrittenScheduleTurnsTheGraceOff(t *testing.T) {
	type grace struct {
		Length time.Duration
		OffBy  string
	}
	for layers, want := range map[[2]string]grace{
		{"", ""}:                                         {Length: day},
		{"receive_retry_count: 9", ""}:                   {Length: day},
		{"preset: default", ""}:                          {Length: day},
		{"preset: msmq", "preset: default"}:              {Length: day},
		{"max_retry_cycles: 3", ""}:                      {OffBy: cyclesPath},
		{"", "retry_cycle_delay: [10s, 1m, 10m]"}:        {OffBy: delayPath},
		{"preset: msmq", "queue_disable: {mode: pause}"}: {OffBy: presetPath},
		{"outage_grace: 1h", "max_retry_cycles: 1"}:      {Length: time.Hour},
		{"max_retry_cycles: 1", "outage_grace: 1h"}:      {Length: time.Hour},
		{"outage_grace: 1h", "outage_grace: 0"}:          {},
		{"ordered: true", "max_retry_cycles: 1"}:         {Length: day},
		{"preset: service-broker", "ordered: true"}:      {Length: day},
		{"ordered: true", "outage_grace: 0"}:             {},
	} {
		q := input{file: "policy: {" + layers[0] + "}\nqueues: [{name: a, policy: {" + layers[1] + "}}]"}.mustLoad(t).Queues[0]
		if diff := cmp.Diff(want, grace{q.Policy.Grace(), q.GraceOffBy}); diff != "" {
			t.Errorf("%q (-want +got):\n%s", layers, diff)
		}
	}
	unlisted, _ := input{flags: "--max-retry-cycles 3"}.mustLoad(t).Covering("any")
	wantEqual(t, grace{OffBy: cyclesPath}, grace{unlisted.Policy.Grace(), unlisted.GraceOffBy})
}

func TestRatesAndGroupsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"2/s": "2/s", "2 / Sec": "2/s", "0.5/s": "30/m", "100/min": "100/m", "120 per minute": "2/s", "1/h": "1/h", "1.5/HR": "1.5/h",
		"1000000/second": "1000000/s", "0": "0/s", "Unlimited": "0/s",
	} {
		wantEqual(t, want, FormatRate(input{file: "policy:\n  max_rate: " + text}.mustLoad(t).Policy.MaxRate))
	}
	for text, want := range map[string]string{"Subject": "subject", "NONE": "none", `"Header: X-Tenant"`: "header:X-Tenant"} {
		wantEqual(t, want, input{file: "policy:\n  group_by: " + text}.mustLoad(t).Policy.GroupBy)
	}
}
