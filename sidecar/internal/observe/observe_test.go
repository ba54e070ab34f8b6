package observe

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/telemetry"
)

func TestWhatWouldFollowTheLastAttemptIsReported(t *testing.T) {
	for handling, want := range map[policy.Handling]struct{ action, text string }{
		policy.HandlingMove:   {"dead-letter", "would dead-letter the message"},
		policy.HandlingDrop:   {"drop", "would drop the message"},
		policy.HandlingReject: {"return", "would return the message to its sender, or else dead-letter it"},
		policy.HandlingFault:  {"disable", "would disable the queue"},
	} {
		c := config.Default()
		c.Policy.RetryCount, c.Policy.MaxCycles, c.Policy.Handling = 0, 0, handling
		core, logs := observer.New(zap.InfoLevel)
		o := New(c, telemetry.NewMetrics(), zap.New(core))
		o.Observe(door.Sighting{Queue: "orders", Verdict: door.Verdict{Outcome: policy.Failure}})
		if logs.FilterMessage(want.text).Len() != 1 || testutil.ToFloat64(o.queues["orders"].actions[want.action]) != 1 {
			t.Errorf("%s: want %+v logged and counted once; the log has %v", handling, want, logs.All())
		}
	}
}
