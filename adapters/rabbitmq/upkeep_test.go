package rabbitmq

import (
	"fmt"
	"os"
	"strings"
	"testing"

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
		if row := fmt.Sprintf("| %s | `%s` |", right, strings.ReplaceAll(permissions[right][0], "|", `\|`)); !strings.Contains(string(manual), row) {
			t.Errorf("the manual lacks the row %s", row)
		}
	}
}
