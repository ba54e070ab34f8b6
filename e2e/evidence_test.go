package e2e

import (
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

func TestDeadLettersGiveTheirEvidence(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		setCycles(r, 1)
		wait, release := latch(t)
		pod := r.Start(func(m rig.Message) rig.Reply {
			if m.Is("bad") && m.Attempt == 2 {
				wait()
			}
			return rig.Replies(map[string]rig.Reply{"lone": rig.Fail, "bad": rig.Fail, "rejected": rig.Reject})(m)
		})
		lone := publish(t, r, "lone", 1)
		r.AwaitCounts(rig.Counts{Dead: 1})

		bad := publish(t, r, "bad", 1)
		r.AwaitCalls(bad[0].ID, 2)
		publish(t, r, "good", 20)
		pod.AwaitMetric(20, "antidote_attempts_total", "outcome=success")
		release()
		rejected := publish(t, r, "rejected", 1)
		r.Finish(rig.Counts{Dead: 3})

		letters := expectDead(t, r, lone[0], bad[0], rejected[0])
		for id, want := range map[string]string{
			"lone-0":     "no evidence: it failed 6 times, and no other message is known to have succeeded meanwhile",
			"bad-0":      "failed 6 times while 20 others succeeded",
			"rejected-0": "the app called it poison",
		} {
			expect(t, id+"'s evidence", letters[id].Evidence, want)
			expectText(t, "dlq show", r.Do("dlq", "show", r.Queue.Name, letters[id].ID), want)
		}
		expect(t, "the errors of two that failed alike", letters["bad-0"].Error, letters["lone-0"].Error)
	})
}
