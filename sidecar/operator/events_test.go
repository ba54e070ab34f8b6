package operator

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// slowAudit is a broker that takes a time to read each log.
type slowAudit struct {
	broker.Broker
	takes time.Duration
}

func (s slowAudit) Entries(ctx context.Context, _ broker.AuditLog) ([][]byte, error) {
	wait.Sleep(ctx, s.takes)
	return nil, ctx.Err()
}

func TestEventsWaitsForSlowLogsButNotForASilentOne(t *testing.T) {
	t.Parallel()
	const slow = actionTimeout - time.Second
	for name, c := range map[string]struct {
		takes, ends time.Duration
		err         error
	}{
		"slow":   {takes: slow, ends: slow * time.Duration(len(broker.AuditLogs))},
		"silent": {takes: time.Hour, ends: actionTimeout, err: context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				_, err := Operator{Broker: slowAudit{takes: c.takes}}.Events(t.Context(), EventFilter{})
				if took := time.Since(began); took != c.ends || !errors.Is(err, c.err) {
					t.Errorf("it ended after %v with %v, want %v and %v", took, err, c.ends, c.err)
				}
			})
		})
	}
}
