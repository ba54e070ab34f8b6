package policy_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/antidote-mq/antidote/policy"
)

func TestIsolationTakesAtMostHalfTheTimeWhileOthersWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var i policy.Isolation
		var isolated time.Duration
		for now, spells := epoch, 0; spells < 10; now = now.Add(50 * time.Millisecond) {
			if now.Before(i.DueAt(true)) {
				continue
			}
			if share := now.Sub(epoch) / 2; isolated > share {
				t.Fatalf("%s of %s were spent in isolation", isolated, now.Sub(epoch))
			}
			i.Begin(now)
			took := oneOf(t, "spell", time.Millisecond, time.Second, time.Minute)
			now, isolated, spells = now.Add(took), isolated+took, spells+1
			i.End(now)
			if due := i.DueAt(false); !due.After(now) || due.After(now.Add(policy.Lull)) {
				t.Fatal("with none waiting, the rest must be a lull")
			}
		}
	})
}

func TestSuspectsHaveAsLongAsTheWaitForQuietTook(t *testing.T) {
	var i policy.Isolation
	for wait, room := range map[time.Duration]time.Duration{0: 500 * time.Millisecond, 4 * time.Second: 4 * time.Second} {
		quiet := epoch.Add(wait)
		i.Begin(epoch)
		i.Quiet(quiet)
		i.Quiet(quiet.Add(room / 2))
		if !i.Continues(quiet.Add(room-time.Millisecond)) || i.Continues(quiet.Add(room)) {
			t.Errorf("after a wait of %s, want room for %s", wait, room)
		}
	}
}
