package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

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
