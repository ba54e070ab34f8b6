package jetstream

import (
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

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

func (q *queue) decodeCopy(payload []byte) (*storedCopy, error) {
	e, original, err := envelope.Open(q.user.String(), payload)
	if err != nil {
		return nil, err
	}
	h, err := decodeHead(original.Head)
	if err != nil {
		return nil, err
	}
	return &storedCopy{envelope: e, original: original, head: h}, nil
}

func (c *storedCopy) message() *broker.Message {
	return c.head.message(c.original.Body, c.original.AssignedID)
}

// undecodable reports whether err lies in what is stored, so that trying again won't help.
func undecodable(err error) bool {
	return errors.Is(err, envelope.ErrMalformed) || errors.Is(err, broker.ErrNewer)
}
