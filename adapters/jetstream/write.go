package jetstream

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
)

// A write counts as stored only when a reply names its stream and its sequence there.
//
// A cluster notes a write's id before it knows whether it can store the write, and
// some versions keep the id of one that they refuse. They answer its repeat with
// success and the sequence 0 (2.10), or with an error (2.11).

const (
	codeIDInProcess jetstream.ErrorCode = 10158
	// codeWriteInProcess is a cluster's refusal of a write that names the one before it, while it stores another on that subject.
	codeWriteInProcess jetstream.ErrorCode = 10164
)

var (
	errIDHeld    = errors.New("the server holds the write's id, and has not stored the write")
	errNotPubAck = errors.New("the reply is not a stream's")
)

// write is a payload on its way to one of antidote's streams.
type write struct {
	stream   ownStream
	leaf     string
	id       string // by which the server knows a repeat; a record has none
	unique   bool   // a message that is already on the subject is a repeat, however old
	after    uint64 // the sequence of one that is there and is no such repeat
	manifest bool
	// awaitStream has it wait a moment for a stream that does not listen yet, as one that is new to a cluster.
	awaitStream bool
	payload     []byte
	// claim is set for a write that must not be stored if another has its id. See [queue.claim].
	claim *claim
}

// confirmation waits for the server's word on a write, and returns its sequence.
type confirmation func() (uint64, error)

func failed(err error) confirmation { return func() (uint64, error) { return 0, err } }

// send starts a write, in parts if need be. Writes are stored in the order in which they are sent.
func (c *connection) send(ctx context.Context, w write) confirmation {
	if size := c.partSize(w.stream); len(w.payload) > size {
		var err error
		if w.payload, err = c.storeParts(ctx, w, size); err != nil {
			return failed(err)
		}
		w.manifest = true
	}
	return c.sendWhole(ctx, w)
}

func (c *connection) sendWhole(ctx context.Context, w write) confirmation {
	answer, sentAt := c.startWrite(ctx, w), time.Now()
	return func() (uint64, error) {
		sequence, err := answer()
		for w.awaitStream && errors.Is(err, nats.ErrNoResponders) && time.Since(sentAt) < repeatAfter && ctx.Err() == nil {
			wait.Sleep(ctx, electionPause)
			sequence, err = c.startWrite(ctx, w)()
		}
		if errors.Is(err, errIDHeld) && w.claim == nil {
			w.id = anotherID(w.id)
			sequence, err = c.startWrite(ctx, w)()
		}
		if w.taken(err) {
			var earlier storedMessage
			earlier, err = c.message(ctx, w.stream.name, lookup{LastOn: w.stream.root + w.leaf})
			sequence = earlier.Sequence
		}
		if errors.Is(err, nats.ErrNoResponders) {
			err = jetstream.ErrNoStreamResponse
		}
		if err != nil {
			return 0, fmt.Errorf("writing to the stream %s: %w", w.stream.name, c.explain(err))
		}
		return sequence, nil
	}
}

// anotherID returns a new id for a write whose id the server holds. If the earlier try is stored after all, the write is
// there twice, which is better than lost or held up for minutes.
func anotherID(id string) string { return id + "-" + rand.Text()[:8] }

// taken reports whether the server's answer says that an earlier try may be on the write's subject.
func (w write) taken(answer error) bool {
	return w.unique && hasCode(answer, jetstream.JSErrCodeStreamWrongLastSequence)
}

func (w write) message(s target) *nats.Msg {
	header := nats.Header{}
	if w.id != "" {
		header.Set(jetstream.MsgIDHeader, w.id)
		header.Set(jetstream.ExpectedStreamHeader, w.stream.name)
	}
	if w.unique {
		header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(w.after, 10))
	}
	if w.manifest {
		header.Set(manifestHeader, "true")
	}
	if w.claim != nil {
		header.Set(claimHeader, w.claim.encode())
	}
	return &nats.Msg{Subject: s.writePrefix(w.stream) + w.leaf, Header: header, Data: w.payload}
}

// startWrite sends a write, and returns a confirmation that repeats it while its first try has no answer. Confirmations
// are awaited in order, so writes that were all lost keep their order.
func (c *connection) startWrite(ctx context.Context, w write) confirmation {
	first, err := c.post(w.message(c.target))
	if err != nil {
		return failed(err)
	}
	sentAt := time.Now()
	return func() (uint64, error) {
		defer first.close()
		ctx, cancel := context.WithDeadline(ctx, sentAt.Add(requestTimeout))
		defer cancel()
		for repeatAt := sentAt.Add(repeatAfter); ; {
			sequence, err := first.pubAck(ctx, repeatAt)
			if w.claim != nil {
				w.claim.late = first.duplicate
			}
			if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
				return sequence, err
			}
			repeatAt = time.Now().Add(repeatAfter)
			repeat, err := c.post(w.message(c.target))
			if err != nil {
				return 0, err
			}
			sequence, err = repeat.pubAck(ctx, repeatAt)
			repeat.close()
			// Any other refusal may only say that the first try is still being stored.
			if err == nil || w.taken(err) || errors.Is(err, nats.ErrNoResponders) {
				return sequence, err
			}
		}
	}
}

// pubAck waits for a stream's reply, whatever other subscribers answer first.
func (r *request) pubAck(ctx context.Context, until time.Time) (uint64, error) {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	for {
		if sequence, err := r.nextPubAck(ctx); !errors.Is(err, errNotPubAck) {
			return sequence, err
		}
	}
}

// nextPubAck returns the sequence at which the next reply says that a write is stored.
func (r *request) nextPubAck(ctx context.Context) (sequence uint64, err error) {
	reply, err := r.next(ctx)
	if err != nil {
		return 0, err
	}
	var ack struct {
		jetstream.PubAck
		Error *jetstream.APIError `json:"error"`
	}
	switch malformed := json.Unmarshal(reply.Data, &ack); {
	case malformed != nil, ack.Stream == "" && (ack.Error == nil || ack.Error.ErrorCode == 0):
		return 0, errNotPubAck
	case ack.Error != nil && ack.Error.ErrorCode != codeIDInProcess:
		return 0, ack.Error
	case ack.Error != nil, ack.Sequence == 0:
		return 0, errIDHeld
	}
	r.duplicate = ack.Duplicate
	return ack.Sequence, nil
}

const (
	// manifestHeader marks a message whose payload is a manifest.
	manifestHeader  = "Antidote-Manifest"
	manifestVersion = 1
	// maxStored bounds a stored message whatever the server allows, and with it a batch of them.
	maxStored = 1 << 20
	// headerRoom is enough for the headers of a write, but for the stream's name.
	headerRoom = 256
)

// manifest stands for a payload that is stored in parts. It is a stored format.
type manifest struct {
	Version int    `json:"version"`
	Key     string `json:"key"` // the parts' subjects end in part.KEY.N, from 0
	Parts   int    `json:"parts"`
	Size    int    `json:"size"`
}

var manifestKey = regexp.MustCompile(`^[a-z0-9-]{1,128}$`)

func (m manifest) leaf(n int) string { return leafPart + "." + m.Key + "." + strconv.Itoa(n) }

// partSize is the largest payload that is stored whole.
func (c *connection) partSize(stream ownStream) int {
	return max(int(min(c.MaxPayload(), maxStored))-headerRoom-len(stream.name), headerRoom)
}

// storeParts returns the manifest once every part is confirmed. After a
// failure it leaves the parts for the next try, as an earlier try that seemed
// to fail may have stored their manifest.
func (c *connection) storeParts(ctx context.Context, w write, size int) ([]byte, error) {
	// The size is in the key, so that a try under another max_payload shares no part with this one.
	m := manifest{Version: manifestVersion, Key: w.id + "-" + strconv.Itoa(size), Size: len(w.payload)}
	for part := range slices.Chunk(w.payload, size) {
		leaf := m.leaf(m.Parts)
		if _, err := c.sendWhole(ctx, write{stream: w.stream, leaf: leaf, id: leaf, unique: true, payload: part})(); err != nil {
			return nil, err
		}
		m.Parts++
	}
	return json.Marshal(m)
}

// payloadOf returns what was written as m, and the sequences of its parts, if it has any.
func (c *connection) payloadOf(ctx context.Context, stream ownStream, m *nats.Msg) (payload []byte, parts []uint64, err error) {
	if m.Header.Get(manifestHeader) == "" {
		return m.Data, nil, nil
	}
	var list manifest
	err = json.Unmarshal(m.Data, &list)
	switch {
	case list.Version > manifestVersion:
		return nil, nil, broker.ErrNewer
	case err != nil, list.Version < 1, !manifestKey.MatchString(list.Key):
		return nil, nil, envelope.ErrMalformed
	}
	for n := 0; n < list.Parts && len(payload) < list.Size; n++ {
		part, err := c.message(ctx, stream.name, lookup{LastOn: stream.root + list.leaf(n)})
		if missing(err) {
			return nil, nil, fmt.Errorf("%w: part %d of %d is missing", envelope.ErrMalformed, n+1, list.Parts)
		} else if err != nil {
			return nil, nil, fmt.Errorf("reading a part from %s: %w", stream.name, err)
		}
		payload, parts = append(payload, part.Data...), append(parts, part.Sequence)
	}
	if len(payload) != list.Size || len(parts) != list.Parts {
		return nil, nil, fmt.Errorf("%w: its parts do not add up", envelope.ErrMalformed)
	}
	return payload, parts, nil
}
