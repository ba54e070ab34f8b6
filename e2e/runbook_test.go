package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	cronLine     = regexp.MustCompile("```crontab\n(?:\\S+ ){5}(.*)\n```")
	// What differs from one run to the next: a dead letter's id, and an age.
	incidental = regexp.MustCompile(`\b[a-z2-7]{26}\b|\d+ \w+ ago|\bnow\b`)
)

// shows returns an error unless each line that the page shows was printed.
func shows(printed, shown string) error {
	plain := func(text string) string {
		return strings.Join(strings.Fields(incidental.ReplaceAllString(text, "…")), " ")
	}
	for line := range strings.Lines(strings.ReplaceAll(shown, "[y/N] y", "[y/N]")) {
		if !strings.Contains(plain(printed), plain(line)) {
			return fmt.Errorf("the runbook shows %q, and the command printed:\n%s", line, printed)
		}
	}
	return nil
}

func TestTheRunbookLeadsFromDisabledToHealthy(t *testing.T) {
	page, err := os.ReadFile("../docs/runbook.md")
	must(t, err)
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--preset=service-broker")
		r.Concurrency = 1
		billable := disableAsInTheRunbook(t, r)
		environment, dir := r.Environment(), t.TempDir()
		cron := func() string {
			line := cronLine.FindStringSubmatch(string(page))[1]
			output, err := shell(t, environment, dir, strings.NewReplacer("/usr/local/bin/", "", "/etc/antidote.yaml", "$ANTIDOTE_CONFIG").Replace(line))
			must(t, err)
			return output
		}
		expectText(t, "cron's mail", cron(), "is disabled", "order-22")

		for _, block := range consoleBlock.FindAllStringSubmatch(string(page), -1) {
			for _, step := range strings.Split("\n"+strings.ReplaceAll(block[1], "orders", r.Queue.Name), "\n$ ")[1:] {
				command, shown, _ := strings.Cut(step, "\n")
				status := strings.HasPrefix(command, "antidote status")
				run := func() error {
					printed, err := shell(t, environment, dir, "{ "+command+"; } <<< y")
					if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || !status || exit.ExitCode() != 3) {
						t.Fatalf("%s: %v\n%s", command, err, printed)
					}
					return shows(printed, shown)
				}
				if status {
					testbroker.Await(t, run)
				} else {
					must(t, run())
				}
			}
		}

		r.AwaitSuccess(billable...)
		expect(t, "cron's mail", cron(), "")
		r.Finish(rig.Counts{})
		mended := r.Calls()["order-22"]
		expect(t, "the offers of order-22", len(mended), 6)
		expect(t, "the last of them", []any{mended[5].Attempt, string(mended[5].Body)}, []any{1, `{"cents":1200}`})
	})
}

// disableAsInTheRunbook returns the orders that can be billed in the end.
func disableAsInTheRunbook(t *testing.T, r *rig.Rig) []testbroker.Message {
	var customersKnown atomic.Bool
	pod := r.Start(func(m rig.Message) rig.Reply {
		var order struct {
			Cents, Customer int
			Test            bool
		}
		switch err := json.Unmarshal(m.Body, &order); {
		case err != nil:
			return rig.Reply{Outcome: rig.Failure, Error: "cannot parse the amount"}
		case order.Test:
			return rig.Reply{Outcome: rig.Poison, Error: "a test order"}
		case order.Customer > 0 && !customersKnown.Load():
			return rig.Reply{Outcome: rig.Poison, Error: fmt.Sprint("no customer ", order.Customer)}
		default:
			return rig.Succeed
		}
	})
	var orders []testbroker.Message
	for i, body := range []string{`{"test":true}`, `{"customer":1007}`, `{"customer":1008}`, `{}`, `{"cents":"twelve"}`, `{}`, `{}`, `{}`} {
		orders = append(orders, testbroker.Message{ID: fmt.Sprint("order-", 18+i), Body: []byte(body)})
	}
	r.Queue.Publish(t, orders...)
	pod.AwaitState("disabled")
	r.AwaitCounts(rig.Counts{Waiting: 4, Dead: 3})
	customersKnown.Store(true)
	return orders[1:]
}
