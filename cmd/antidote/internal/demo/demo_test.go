package demo

import (
	"context"
	"os"
	"strings"
	"testing"
)

func TestTheStoryIsToldInOrderAndLeavesNothing(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	var out strings.Builder
	if err := Run(t.Context(), &out, 0); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"20 orders billed, in 20 attempts",
		"order-21, attempt 2, fails: the bank timed out",
		"order-21 is back from the retry queue",
		"order-21, attempt 3, billed",
		"the 10 orders behind it are billed",
		"order-22 is a dead letter (exhausted)",
		poisonOrder,
		"evidence failed 6 times while 10 others succeeded",
		"attempt 6  HTTP 500: cannot parse the amount",
		"pauses the queue: 5 different messages failed in a row",
		"`antidote status`: paused",
		"resumes by itself",
		"pauses only orders.voucher, and the 10 other orders are billed",
		"`antidote status`: partly paused",
		"the group resumes by itself",
		"all 10 voucher orders are billed, and 0 became dead letters",
		"1 × HTTP 500: cannot parse the amount",
		mendedOrder,
		"1 sent back",
		"order-22, attempt 1, billed",
		"the app dies (process ", "signal: killed)",
		"order-93 runs alone, and the app dies",
		"order-93 is a dead letter (crashed), after 5 crashes",
		"the 7 orders beside it are billed, and 0 were charged an attempt",
		"100 orders placed = 99 billed + 1 dead-lettered",
		"0 waiting, 0 retrying, 0 lost, 0 billed twice",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
	wantEmpty(t, temp)
}

// interrupter is a viewer who presses Ctrl-C on reading a text.
type interrupter struct {
	text   string
	cancel context.CancelFunc
}

func (i interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), i.text) {
		i.cancel()
	}
	return len(p), nil
}

func TestAnInterruptedDemoLeavesNothing(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := Run(ctx, interrupter{"the bank timed out", cancel}, 0)
	if err == nil || !strings.Contains(err.Error(), "interrupted") {
		t.Errorf("got %v, want an interruption", err)
	}
	wantEmpty(t, temp)
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v (%v)", left, err)
	}
}
