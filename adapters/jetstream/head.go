package jetstream

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

const headVersion = 1

// head is all of an original message but its body. Its stored form is the line
// "VERSION STREAM SEQUENCE UNIX-NANOSECONDS SUBJECT\n", then the header block.
// Neither a stream's name nor a subject can hold a space or a line break.
type head struct {
	stream   string
	sequence uint64
	time     time.Time
	subject  string
	block    []byte // the headers as the NATS protocol has them, or empty
}

func (h head) encode() []byte {
	line := fmt.Appendf(nil, "%d %s %d %d %s\n", headVersion, h.stream, h.sequence, h.time.UnixNano(), h.subject)
	return append(line, h.block...)
}

func decodeHead(data []byte) (head, error) {
	line, block, whole := bytes.Cut(data, []byte{'\n'})
	words := strings.SplitN(string(line), " ", 5)
	version, err := strconv.Atoi(words[0])
	if err == nil && version > headVersion {
		return head{}, broker.ErrNewer
	}
	if !whole || version != headVersion || len(words) != 5 {
		return head{}, envelope.ErrMalformed
	}
	sequence, badSequence := strconv.ParseUint(words[2], 10, 64)
	nanoseconds, badTime := strconv.ParseInt(words[3], 10, 64)
	if badSequence != nil || badTime != nil {
		return head{}, envelope.ErrMalformed
	}
	return head{stream: words[1], sequence: sequence, time: time.Unix(0, nanoseconds), subject: words[4], block: block}, nil
}

// headerBlock undoes the client's parsing, which keeps the order of a name's
// values but not that of the names. They are sorted.
func headerBlock(header nats.Header) []byte {
	if len(header) == 0 {
		return nil
	}
	block := append(make([]byte, 0, 128), "NATS/1.0\r\n"...)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			block = append(append(append(append(block, name...), ": "...), value...), "\r\n"...)
		}
	}
	return append(block, "\r\n"...)
}

// headers reads the block as the client does, but passes over a line that is
// not a header, where the client gives up on all of them.
func (h head) headers() (fields []broker.Field) {
	_, lines, _ := strings.Cut(string(h.block), "\n")
	for line := range strings.Lines(lines) {
		line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
		if name, value, found := strings.Cut(line, ":"); found && name != "" {
			fields = append(fields, broker.Field{Name: name, Text: strings.TrimLeft(value, " \t")})
		}
	}
	return fields
}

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
