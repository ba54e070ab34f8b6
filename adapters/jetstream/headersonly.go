package jetstream

import (
	"bytes"
	"fmt"
)

// sizeHeader is what the server adds to a message whose body a HeadersOnly consumer leaves out.
const sizeHeader = "Nats-Msg-Size"

// withoutBody returns the head that the server would deliver in place of a message with this body.
func (h head) withoutBody(body []byte) head {
	// A copy that an earlier release made is already what the server delivered.
	if len(body) == 0 && firstValue(h.headers(), sizeHeader) != "" {
		return h
	}
	lines := []byte("NATS/1.0\r\n")
	if len(h.block) > 0 {
		lines = bytes.Clone(bytes.TrimSuffix(h.block, []byte("\r\n")))
	}
	h.block = fmt.Appendf(lines, "%s: %d\r\n\r\n", sizeHeader, len(body))
	return h
}
