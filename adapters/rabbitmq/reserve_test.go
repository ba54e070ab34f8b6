package rabbitmq

import (
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestTheFirstFailureMakesTheQueuesThatLaterOnesNeed(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	p := start(t, user)
	p.Reserve([]time.Duration{time.Minute, time.Hour}, false)
	made := func() []string {
		all := user.Node.QueuesUnder(t, user.Prefix)
		return slices.Sorted(slices.Values(slices.DeleteFunc(all, func(name string) bool {
			return !slices.ContainsFunc(p.Layout([]time.Duration{time.Minute, time.Hour}), func(o broker.Object) bool { return o.Name == name })
		})))
	}
	names := func(roles ...role) []string { return slices.Sorted(slices.Values(mapped(roles, p.name))) }

	p.keep(broker.PlaceFirst, "put-back", 1, 0)
	expectAll(t, "the queues of one that has never failed", made(), names(roleFirst, roleNet))

	// A busy broker may need more than one try.
	testbroker.Eventually(t, "the reserve", func() bool {
		p.reserve.tried.clear()
		p.keep(broker.PlaceDead, "failed", 1, 0)
		return p.reserve.roles.Load() == nil
	})
	want := names(roleFirst, roleNet, roleDead, roleSuspects, roleReady, roleRecords, waitRole(time.Minute), waitRole(time.Hour))
	expectAll(t, "the queues of one that has failed", made(), want)
	logs := slices.DeleteFunc(mapped(auditRoles(), p.shared.name), func(name string) bool {
		return !slices.Contains(user.Node.QueuesUnder(t, user.Prefix), name)
	})
	expectAll(t, "the audit logs", logs, []string{p.shared.name(auditRole(broker.AuditQueues)), p.shared.name(auditRole(broker.AuditMessages))})
}
