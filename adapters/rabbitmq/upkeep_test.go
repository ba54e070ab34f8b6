package rabbitmq

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

// The black-box tests show that those which check prints are enough.
func TestThePermissionsInTheManualAreThoseThatCheckPrints(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/rabbitmq.md")
	must(t, err)
	b := openBroker(t, config.Broker{URLs: []string{"amqp://127.0.0.1"}, Prefix: "antidote"})
	permissions := b.Footprint(broker.Needs{Queues: []string{"orders"}}).Permissions
	for _, right := range []string{"configure", "write", "read"} {
		if row := fmt.Sprintf("\n%s: %s\n", right, permissions[right][0]); !strings.Contains(string(manual), row) {
			t.Errorf("the manual lacks the row %s", row)
		}
	}
}

func TestThePermissionsCoverALongNameAndNoLookalike(t *testing.T) {
	t.Parallel()
	v := &vhost{ctx: t.Context(), names: names{prefix: "antidote"}}
	for _, name := range []string{"orders", "a.b+", strings.Repeat("é", 108), strings.Repeat("q", 255)} {
		pattern := regexp.MustCompile(v.permissions(broker.Needs{Queues: []string{name}})["configure"][0])
		for owner, want := range map[string]bool{name: true, "eu." + name: false, "dead." + name: false, "x" + name: false} {
			q := newQueue(v, owner)
			on, _ := q.switchFlags(broker.SwitchDisabled)
			all := []string{on.name, q.exchange().name, q.format1Marker(broker.SwitchDisabled)}
			for _, r := range append(q.nettedRoles(), roleLease, roleNet, waitRole(time.Hour)) {
				all = append(all, q.name(r), q.madeFlag(r).name, v.names.lock(q.name(r)), v.names.spare(v.names.lock(q.name(r))))
			}
			for _, ours := range all {
				expect(t, "the right to "+ours, pattern.MatchString(ours), want)
			}
		}
	}
}
