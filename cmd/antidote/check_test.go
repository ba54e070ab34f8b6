package main

import (
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestCheckExplainsWhatThePolicyWillDo(t *testing.T) {
	t.Parallel()
	const rules = `--rules [{"status":[400,404],"then":"dead-letter"},` +
		`{"error":"*lock*","subject":"a.?","header":{"tier":"x*"},"max_retry_cycles":2,"retry_cycle_delay":["7s","8s","9s"]}]`
	for flags, wants := range map[string][]string{
		"":                                    {"outage_grace is 24h, as the schedule is the built-in one.", "grouped by subject", "!Conflicts"},
		"--max-retry-cycles 3":                {"outage_grace is 0, as max_retry_cycles is written and outage_grace is not."},
		"--outage-grace 2h --group-by none":   {"outage_grace is 2h, as it is written.", "not grouped"},
		"--group-by header:t --max-rate 90/m": {"grouped by the header t,", "at most 90/m."},
		"--preset msmq":                       {"outage_grace is 0, as queue_disable.mode is off.", "!Conflicts", "!grouped"},

		"--preset msmq --outage-grace 1h --group-by header:t":                        {"orders: outage_grace does nothing", "orders: group_by does nothing"},
		"--max-retry-cycles 0 --outage-grace 1h":                                     {"orders: later messages pass"},
		"--app-health-url http://hunter2:hunter2@app/up?key=hunter2":                 {"pauses while http://app/up fails.", "!hunter2"},
		"--app-health-url http://app/ --max-rate 1/s --observe --listen 127.0.0.1:0": {"is not checked while observing", "limits nothing while observing"},

		"--ordered --max-retry-cycles 0":           {"ordered, as one sequence", "outage_grace is 24h, as the queue is ordered.", "!Conflicts"},
		"--ordered --conversation-header :subject": {"ordered by subject", "A dead letter ends its conversation"},
		"--ordered --preset msmq":                  {"outage_grace is 0, as queue_disable.mode is off and receive_error_handling is fault."},
		"--ordered --observe --listen 127.0.0.1:0": {"orders: no order is kept while observing"},

		"--ordered --preset service-broker --outage-grace 1h": {"outage_grace is 1h, as it is written.", "!Conflicts"},

		rules: {
			"Rule 1: if the status is 400 or 404, then it is dead-lettered at once.", "orders: rule 1 never matches",
			`Rule 2: if the error matches "*lock*" and the subject matches "a.?" and the header tier matches "x*", ` +
				"then its attempts are 9, in 3 cycles of 3, after waits of 7s, 8s.",
			"wait.7000", "wait.8000", "!wait.9000", "wait.600000",
		},
		rules + " --push http://app/": {"!Conflicts"},
		rules + " --json":             {`"outage_grace":"24h"`, `"rules":[{"status":[400,404],"then":"dead-letter"},{"error":"*lock*"`, `"schedule":{"attempts":9,`},
	} {
		said := wantExit(t, exitFailed, strings.Fields("check --queue orders --broker amqp://"+testbroker.FreeAddr(t)+" "+flags)...)
		for _, want := range wants {
			// A leading ! marks what must not be said.
			if text, unwanted := strings.CutPrefix(want, "!"); strings.Contains(said, text) == unwanted {
				t.Errorf("%s: want %q in:\n%s", flags, want, said)
			}
		}
	}
}
