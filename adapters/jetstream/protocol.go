package jetstream

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const ackPrefix = "$JS.ACK."

// What can be said of a delivery. A +TERM with a reason is ignored by 2.9.
var (
	wordAck        = []byte("+ACK")
	wordTerm       = []byte("+TERM")
	wordNak        = []byte("-NAK")
	wordInProgress = []byte("+WPI")
)

func wordNakFor(delay time.Duration) []byte { return []byte("-NAK " + delay.String()) }

// idleSubject acks no message. A +WPI to it counts as activity of the consumer.
func idleSubject(name consumerName) string {
	return ackPrefix + name.String() + ".1.999999999999999999.1.1.0"
}

// receipt is what the server says of a delivery in its ack subject.
type receipt struct {
	deliveries uint64
	sequence   uint64 // in the stream
	position   uint64 // among the consumer's deliveries
	stored     int64  // in Unix nanoseconds
	pending    uint64 // messages behind it
}

// parseReceipt reports false for a status, which has no ack subject. Headers
// cannot tell: a producer may send an empty message with a Status header.
func parseReceipt(subject string) (receipt, bool) {
	rest, isAck := strings.CutPrefix(subject, ackPrefix)
	// Before the numbers stand the stream and consumer; in the newer form, a domain and account too.
	names := 2
	if strings.Count(rest, ".") >= 8 {
		names = 4
	}
	for range names {
		_, rest, _ = strings.Cut(rest, ".")
	}
	var numbers [5]uint64
	for i := range numbers {
		var token string
		token, rest, _ = strings.Cut(rest, ".")
		n, err := strconv.ParseUint(token, 10, 64)
		if !isAck || err != nil {
			return receipt{}, false
		}
		numbers[i] = n
	}
	return receipt{numbers[0], numbers[1], numbers[2], int64(numbers[3]), numbers[4]}, true
}

// status is the server's word on a pull.
type status struct {
	code, description string
}

const (
	statusBadRequest = "400"
	statusNoMessages = "404"
	statusExpired    = "408"
)

func statusOf(m *nats.Msg) status {
	return status{m.Header.Get("Status"), m.Header.Get("Description")}
}

func (s status) Error() string { return strings.TrimSpace(s.code + " " + s.description) }

// pullRequest never sets max_bytes: on 2.9 that can reset a delivery count.
type pullRequest struct {
	Batch   int           `json:"batch"`
	Expires time.Duration `json:"expires,omitzero"`
	NoWait  bool          `json:"no_wait,omitzero"`
	Group   string        `json:"group,omitzero"`
}

func (c *connection) pull(from consumerName, inbox string, request pullRequest) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.MSG.NEXT."+from.String(), inbox, body)
}
