package rabbitmq

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

func TestATimeoutThatTheBrokerEnforcedHoldsOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{store: &store{vhost: &vhost{log: zap.NewNop()}}}
		q.learnTimeout(errors.New("PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value used: 60000 ms"))
		time.Sleep(time.Minute - time.Second)
		expect(t, "the timeout", q.ConsumerTimeout(), time.Minute)
		time.Sleep(time.Second)
		expect(t, "the timeout, which may have been raised", q.ConsumerTimeout(), defaultConsumerTimeout)
	})
}
