package jetstream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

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

// message decodes an original, but for its expiry.
func (h head) message(body []byte, assignedID string) *broker.Message {
	sequence := strconv.FormatUint(h.sequence, 10)
	m := &broker.Message{
		Subject: h.subject, Headers: h.headers(), Body: body,
		Properties: []broker.Field{
			{Name: "stream", Text: h.stream},
			{Name: "stream_sequence", Text: sequence, JSON: json.RawMessage(sequence)},
			{Name: "timestamp", Text: h.time.UTC().Format(time.RFC3339Nano)},
		},
	}
	for _, f := range m.Headers {
		if m.ContentType == "" && strings.EqualFold(f.Name, "Content-Type") {
			m.ContentType = f.Text
		}
	}
	if m.ID = cmp.Or(firstValue(m.Headers, jetstream.MsgIDHeader), assignedID); m.ID == "" {
		m.ID = h.stream + ":" + sequence
	}
	return m
}

// original returns what a copy keeps of a message of the user's stream.
func (h head) original(body []byte) broker.Original {
	o := broker.Original{Head: h.encode(), Body: body}
	if firstValue(h.headers(), jetstream.MsgIDHeader) == "" {
		o.AssignedID = h.stream + ":" + strconv.FormatUint(h.sequence, 10)
	}
	return o
}

func firstValue(headers []broker.Field, name string) string {
	for _, f := range headers {
		if f.Name == name {
			return f.Text
		}
	}
	return ""
}

// ownExpiry reads Nats-TTL as the server does: a duration, or whole seconds.
func ownExpiry(stored time.Time, headers []broker.Field) time.Time {
	text := firstValue(headers, jetstream.MsgTTLHeader)
	if text == "" {
		return time.Time{}
	}
	for _, unit := range []string{"", "s"} {
		if ttl, err := time.ParseDuration(text + unit); err == nil && ttl > 0 {
			return stored.Add(ttl)
		}
	}
	return time.Time{}
}

// storedCopy is a decoded payload of one of antidote's streams.
type storedCopy struct {
	envelope envelope.Envelope
	original broker.Original
	head     head
}

func (q *queue) decodeCopy(payload []byte) (c *storedCopy, err error) {
	c = &storedCopy{}
	if c.envelope, c.original, err = envelope.Open(q.user.String(), payload); err == nil {
		c.head, err = decodeHead(c.original.Head)
	}
	return c, err
}

func (c *storedCopy) message() *broker.Message {
	return c.head.message(c.original.Body, c.original.AssignedID)
}

// undecodable reports whether err lies in what is stored, so that trying again won't help.
func undecodable(err error) bool {
	return errors.Is(err, envelope.ErrMalformed) || errors.Is(err, broker.ErrNewer)
}
