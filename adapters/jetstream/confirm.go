package jetstream

import (
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// A write counts as stored only when a reply names its stream and its sequence there.
//
// A cluster notes a write's id before it knows whether it can store the write, and
// some versions keep the id of one that they refuse. They answer its repeat with
// success and the sequence 0 (2.10), or with an error (2.11).

const codeIDInProcess jetstream.ErrorCode = 10158

var (
	errIDHeld    = errors.New("the server holds the write's id, and has not stored the write")
	errNotPubAck = errors.New("the reply is not a stream's")
)

// readPubAck returns the sequence at which a reply says that a write is stored.
func readPubAck(reply []byte) (sequence uint64, err error) {
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	switch malformed := json.Unmarshal(reply, &ack); {
	case malformed != nil, ack.Stream == "" && (ack.Error == nil || ack.Error.ErrorCode == 0):
		return 0, errNotPubAck
	case ack.Error != nil:
		return placeOf(nil, ack.Error)
	}
	return placeOf(&ack.PubAck, nil)
}

// placeOf is readPubAck for a reply that the client has parsed.
func placeOf(ack *jetstream.PubAck, err error) (uint64, error) {
	switch {
	case hasCode(err, codeIDInProcess), err == nil && ack.Sequence == 0:
		return 0, errIDHeld
	case err != nil:
		return 0, err
	}
	return ack.Sequence, nil
}

// anotherID is for a write whose id the server holds. If the earlier try is stored
// after all, the write is there twice, which is better than lost or held up for minutes.
func anotherID(id string) string { return id + "-" + rand.Text()[:8] }
