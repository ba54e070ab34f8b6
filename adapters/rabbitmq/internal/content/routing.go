package content

import (
	"strings"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

// Routing is a message's routing key and headers, with no body. It implements policy.Message.
type Routing struct {
	Key     string
	Headers wire.Table
}

// Subject returns the routing key.
func (r Routing) Subject() string { return r.Key }

// Header returns a header as the text that a guard would see.
func (r Routing) Header(name string) string {
	for found, value := range r.Headers.All() {
		if strings.EqualFold(string(found), name) {
			return field(name, value).Text
		}
	}
	return ""
}
