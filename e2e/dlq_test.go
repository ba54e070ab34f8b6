package e2e

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// rejectByName calls every order poison, with an error that names it.
func rejectByName(m rig.Message) rig.Reply {
	return rig.Reply{Outcome: rig.Poison, Error: "cannot bill " + m.ID}
}

// shell runs a script in which `antidote` has the rig's configuration.
func shell(t *testing.T, environment []string, dir, script string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Env, cmd.Dir = environment, dir
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func letterIDs(lines string) (ids []string) {
	for line := range strings.Lines(lines) {
		var letter rig.DeadLetter
		_ = json.Unmarshal([]byte(line), &letter)
		ids = append(ids, letter.ID)
	}
	return ids
}

func TestListingAHundredTimesChangesAndHidesNothing(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off")
		r.Start(rejectByName)
		sent := publish(t, r, "early", 30)
		r.AwaitCounts(rig.Counts{Dead: len(sent)})
		environment, list := r.Environment(), "antidote dlq list --json "+r.Queue.Name

		// Two terminals list 50 times each, and a letter dies for every second listing.
		listings, listed := make([][]string, 100), make(chan struct{}, 100)
		var terminals sync.WaitGroup
		for terminal := range 2 {
			terminals.Go(func() {
				for i := terminal; i < len(listings); i += 2 {
					output, err := shell(t, environment, "", list+[]string{"", "", "", " --limit 7"}[i/2%4])
					listings[i] = letterIDs(output)
					if listed <- struct{}{}; err != nil {
						t.Errorf("listing %d: %v: %s", i, err, output)
					}
				}
			})
		}
		for _, late := range rig.Orders("late", 50) {
			<-listed
			<-listed
			r.Queue.Publish(t, late)
			sent = append(sent, late)
		}
		terminals.Wait()

		r.Finish(rig.Counts{Dead: len(sent)})
		expectDead(t, r, sent...)
		final, longest := letterIDs(r.Do("dlq", "export", r.Queue.Name)), []int{30, 30}
		for i, ids := range listings {
			least := 7
			if i/2%4 != 3 {
				least, longest[i%2] = longest[i%2], len(ids)
			}
			expect(t, "a listing", ids, final[:max(len(ids), least)])
		}
	})
}

func TestAPipeNeitherHoldsUpNorReordersTheDeadLetters(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off")
		r.Start(rejectByName)
		sent := publish(t, r, "bad", 400)
		r.Finish(rig.Counts{Dead: len(sent)})
		before := letterIDs(r.Do("dlq", "export", r.Queue.Name))
		// The first reader takes one line, and no more until a second command has ended.
		output, err := shell(t, r.Environment(), "", strings.ReplaceAll(`
			antidote dlq export QUEUE | { read -r; antidote dlq export QUEUE | wc -l; }
			antidote dlq export QUEUE | head -c 1`, "QUEUE", r.Queue.Name))
		expect(t, "the output", strings.Fields(output), []string{"400", "{"})
		must(t, err)
		expect(t, "the order", letterIDs(r.Do("dlq", "export", r.Queue.Name)), before)
	})
}

func TestARedriveThatIsKilledAndRunAgainLosesNothing(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off", "--receive-retry-count=1", "--max-retry-cycles=0")
		sibling := r.Queue.Sibling(t)
		var cured atomic.Bool
		r.Start(func(m rig.Message) rig.Reply {
			// A redriven order needs both attempts of a fresh budget.
			if cured.Load() && m.Attempt == 2 {
				return rig.Succeed
			}
			return rig.Reply{Outcome: rig.Failure, Error: "cannot bill " + m.ID}
		})
		red, green, blue := rig.Orders("red", 20), rig.Orders("green", 60), rig.Orders("blue", 20)
		for i := range red {
			r.Queue.Publish(t, slices.Concat(red[i:i+1], green[3*i:3*i+3], blue[i:i+1])...)
		}
		r.AwaitCounts(rig.Counts{Dead: 100})
		const group = "HTTP 500: cannot bill green-#"
		expectText(t, "the groups", r.Do("dlq", "groups", r.Queue.Name, "--json"), `{"key":"`+group+`","count":60,`, `red-#","count":20,`)

		cured.Store(true)
		redrive := []string{"dlq", "redrive", r.Queue.Name, "--error", group, "--yes"}
		killed := r.Begin(append(redrive, "--rate=4")...)
		testbroker.Eventually(t, "some to be redriven", func() bool { return len(r.Calls()["green-3"]) > 2 })
		killed.Kill()
		expect(t, "the exit code of the first run", killed.Wait().Code, -1)
		r.Do(redrive...)

		r.AwaitSuccess(green...)
		r.Finish(rig.Counts{Dead: 40})
		expectDead(t, r, slices.Concat(red, blue)...)
		r.ExpectOffers(2, slices.Concat(red, blue)...)
		expect(t, "messages in the sibling queue", sibling.Depth(t), 100)
		calls, twice := r.Calls(), 0
		for _, m := range green {
			again := calls[m.ID][2]
			expect(t, m.ID+" as the app saw it again", []any{again.Attempt, again.Subject, again.Headers["tenant"], again.Body}, []any{1, r.Queue.Subject, "acme", m.Body})
			twice += len(calls[m.ID])/2 - 2
		}
		if twice > 1 {
			t.Errorf("%d were sent twice; only one was in flight", twice)
		}
	})
}

func TestARedriveEndsThoughItsMessagesFailAgainAtOnce(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off")
		r.Start(rejectByName)
		sent := publish(t, r, "bad", 40)
		r.AwaitCounts(rig.Counts{Dead: len(sent)})
		// At this rate it takes more than one turn, so it meets the new dead letters.
		expectText(t, "the result", r.Do("dlq", "redrive", r.Queue.Name, "--all", "--yes", "--rate=12"), "Redrove 40 dead letters")
		for _, m := range sent {
			r.AwaitCalls(m.ID, 2)
		}
		r.Finish(rig.Counts{Dead: len(sent)})
		r.ExpectOffers(2, sent...)
	})
}

func TestRedriveAndDeleteActOnlyOnAYes(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--queue-disable-mode=off")
		r.Concurrency = 1
		r.Start(rejectByName)
		sent := publish(t, r, "bad", 5)
		r.Finish(rig.Counts{Dead: len(sent)})
		events, environment := r.Subscribe(), r.Environment()
		for _, c := range []struct{ script, says string }{
			{"antidote dlq delete QUEUE --yes || test $? = 2", "say which"},
			{"antidote dlq delete QUEUE --limit 0 --all --yes || test $? = 2", "--limit"},
			{"antidote dlq delete QUEUE --all || test $? = 2", "give --yes"},
			{"antidote dlq delete QUEUE --all <<< n || test $? = 1", "nothing was changed"},
			{"antidote dlq delete QUEUE nonesuch --yes || test $? = 1", `"nonesuch" was not found`},
			{"antidote dlq delete QUEUE --header tenant=other --yes", "No dead letter"},
			{"antidote dlq redrive QUEUE --all --dry-run --yes", "Would redrive 5 dead letters"},
			{"antidote dlq delete QUEUE bad-1 bad-3 <<< Y", "Deleted 2 dead letters"},
		} {
			output, err := shell(t, environment, "", strings.ReplaceAll(c.script, "QUEUE", r.Queue.Name))
			expectText(t, c.script, output, c.says)
			must(t, err)
		}
		expectText(t, "the event", events.Next("dead_letters_deleted").Raw, `"count":2`)

		slow := r.Begin("dlq", "redrive", r.Queue.Name, "--all", "--yes", "--rate=0.01")
		r.AwaitCounts(rig.Counts{Waiting: 1, Dead: 2})
		// A slow run lets others read.
		expectDead(t, r, sent[2], sent[4])
		slow.Interrupt()
		expectText(t, "the interruption", slow.Wait().Stderr, "interrupted", "Redrove 1 of 3", "run the same command")
		expectText(t, "the event", events.Next("dead_letters_redriven").Raw, `"count":1`)
	})
}

func TestARedrivenMessageHasNoOldExpiry(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Set("--receive-retry-count=0", "--retry-cycle-delay=4s")
		var app patient
		pod := r.Start(app.handle)
		pod.Sidecar.AwaitLog("guarding the queue")
		bad := rig.Orders("bad", 1)[0]
		bad.TTL = 3 * time.Second
		r.Queue.Publish(t, bad)
		r.AwaitCounts(rig.Counts{Dead: 1})
		app.cured.Store(true)
		expectText(t, "the result", r.Do("dlq", "redrive", r.Queue.Name, "--reason=expired", "--yes"), "Redrove 1 dead letter ")
		r.AwaitSuccess(bad)
		r.Finish(rig.Counts{})
	})
}
