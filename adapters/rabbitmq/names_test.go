package rabbitmq

import (
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

// A changed name would strand what an earlier release stored.
func TestNamesAreAStoredFormat(t *testing.T) {
	t.Parallel()
	v := &vhost{ctx: t.Context(), names: names{prefix: "antidote"}}
	n, shared, q, long := v.names, newStore(v, ""), newQueue(v, "orders"), strings.Repeat("q", 255)
	disabled, enabled := q.switchFlags(broker.SwitchDisabled)
	handlingOff, handlingOn := q.switchFlags(broker.SwitchHandlingOff)
	for _, c := range [][2]string{
		{q.name(roleFirst), "antidote.line.first.orders"},
		{q.name(roleSuspects), "antidote.line.suspects.orders"},
		{q.name(waitRole(10 * time.Second)), "antidote.wait.10000.orders"},
		{q.name(roleReady), "antidote.ready.orders"},
		{q.name(roleDead), "antidote.dead.orders"},
		{q.name(roleRecords), "antidote.records.orders"},
		{q.name(roleNet), "antidote.net.orders"},
		{roleDead.fallKey(), "net.dead"},
		{q.exchange().name, "antidote.places.orders"},
		{q.madeFlag(roleDead).name, "antidote.made.dead.orders"},
		{n.news("orders").name, "antidote.news.orders"},
		{disabled.name, "antidote.switch.disabled.orders"},
		{enabled.name, "antidote.switch.enabled.orders"},
		{handlingOff.name, "antidote.switch.handling-off.orders"},
		{handlingOn.name, "antidote.switch.handling-on.orders"},
		{q.name(roleBlocked), "antidote.blocked.orders"},
		{q.name(roleLease), "antidote.lease.orders"},
		{n.spare(n.lock(q.name(roleDead))), "antidote.spare.lock.dead.orders"},
		{n.lock(q.name(roleDead)), "antidote.lock.dead.orders"},
		{shared.name(roleRegistry), "antidote.queues"},
		{shared.name(rolePresence), "antidote.present"},
		{shared.name(roleNet), "antidote.net"},
		{shared.name(auditRole(broker.AuditActions)), "antidote.audit.actions"},
		{newQueue(v, long).name(roleDead), "antidote.dead." + long[:208] + "~dbe5eaf51d555f3c4ba590301e33988b"},

		{q.format1Lanes()[0].name, "antidote.first.orders"},
		{q.format1Lanes()[1].name, "antidote.suspects.orders"},
		{q.format1Marker(broker.SwitchDisabled), "antidote.disabled.orders"},
		{q.format1Marker(broker.SwitchHandlingOff), "antidote.handling-off.orders"},
		{v.format1Records(), "antidote.records"},
		{v.format1Changes().name, "antidote.changes"},
		{n.lock(v.format1Records()), "antidote.lock.records"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
