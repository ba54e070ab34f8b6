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
		for now, spells := epoch, 0; spells < 10; now = now.Add(tick) {
			if !i.Due(true, now) {
				continue
			}
			if share := now.Sub(epoch) / 2; isolated > share {
				t.Fatalf("%s of %s were spent in isolation", isolated, now.Sub(epoch))
			}
			i.Begin(now)
			took := oneOf(t, "spell", time.Millisecond, time.Second, time.Minute)
			now, isolated, spells = now.Add(took), isolated+took, spells+1
			if i.Due(false, now) {
				t.Fatal("two spells at once")
			}
			i.End(now)
			if i.Due(false, now) || !i.Due(false, now.Add(policy.Lull)) {
				t.Fatal("with none waiting, the rest must be a lull")
			}
		}
	})
}
