package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// makingTime is ample for a server to finish making a stream.
const makingTime = 250 * time.Millisecond

// showsHalfMadeStreams reports whether a server lists a new stream before it has a
// store. A request that needs the store then crashes the server.
func showsHalfMadeStreams(version string) bool {
	var patch int
	_, err := fmt.Sscanf(version, "2.9.%d", &patch)
	return err == nil && patch < 15
}

// mayBeHalfMade must come before any request that needs the store of a stream that
// another process may be making. Such a stream cannot be told from an unused one.
func (c *connection) mayBeHalfMade(ctx context.Context, stream string) (info jetstream.StreamInfo, may bool, err error) {
	if !showsHalfMadeStreams(c.ConnectedServerVersion()) {
		return info, false, nil
	}
	info, err = look[jetstream.StreamInfo](ctx, c, "STREAM.INFO."+stream, nil)
	return info, err == nil && info.State.LastSeq == 0 && info.State.Consumers == 0, err
}
