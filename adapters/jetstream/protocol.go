package jetstream

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
)

// What can be said of a delivery.
var (
	wordAck        = []byte(wire.WordAck)
	wordTerm       = []byte(wire.WordTerm)
	wordNak        = []byte(wire.WordNak)
	wordInProgress = []byte(wire.WordInProgress)
)

func wordNakFor(delay time.Duration) []byte { return []byte("-NAK " + delay.String()) }

// status is the server's word on a pull.
type status struct {
	code, description string
}

const (
	statusBadRequest   = "400"
	statusNoMessages   = "404"
	statusExpired      = "408"
	statusNoResponders = "503"
)

func statusOf(m *nats.Msg) status {
	return status{m.Header.Get("Status"), m.Header.Get("Description")}
}

func (s status) Error() string { return strings.TrimSpace(s.code + " " + s.description) }

func (c *connection) pull(from consumerName, inbox string, request wire.Pull) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.PublishRequest(c.api+wire.PullEndpoint+from.String(), inbox, body)
}
