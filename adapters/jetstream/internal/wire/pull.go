package wire

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"
)

// PullEndpoint stands between the API's prefix and STREAM.consumer in the subject of a pull.
const PullEndpoint = "CONSUMER.MSG.NEXT."

// Pull is a request for messages.
type Pull struct {
	Batch     int           `json:"batch"`
	Expires   time.Duration `json:"expires,omitzero"`
	NoWait    bool          `json:"no_wait,omitzero"`
	MaxBytes  int           `json:"max_bytes,omitzero"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitzero"`
	Group     string        `json:"group,omitzero"`

	Priority      int   `json:"priority,omitzero"`
	MinPending    int64 `json:"min_pending,omitzero"`
	MinAckPending int64 `json:"min_ack_pending,omitzero"`
}

// Ranked reports whether the pull is to be served only after others, or beyond a threshold.
func (p Pull) Ranked() bool { return p.Priority != 0 || p.MinPending != 0 || p.MinAckPending != 0 }

// ParsePull reads a body as the server does. It reports false for one that the server refuses.
func ParsePull(body []byte) (p Pull, ok bool) {
	if body = bytes.TrimSpace(body); !bytes.HasPrefix(body, []byte("{")) {
		if n, err := strconv.Atoi(string(body)); err == nil {
			p.Batch = n
		}
	} else if json.Unmarshal(body, &p) != nil || p.Heartbeat > 0 && p.Heartbeat > p.Expires/2 {
		return Pull{}, false
	}
	p.Batch, p.MaxBytes, p.Heartbeat = max(p.Batch, 1), max(p.MaxBytes, 0), max(p.Heartbeat, 0)
	return p, true
}
