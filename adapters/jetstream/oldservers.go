package jetstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// This file steers round the faults of old servers.

// older reports whether a server's version comes before major.minor.patch.
func older(version string, major, minor, patch int) bool {
	v := make([]int, 3)
	_, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2])
	return err == nil && slices.Compare(v, []int{major, minor, patch}) < 0
}

// makingTime is ample for a server to finish making a stream.
const makingTime = 250 * time.Millisecond

// mayBeHalfMade must come before any request that needs the store of a stream that
// another process may be making: an old server lists the stream before it has a store,
// and crashes on such a request. That stream cannot be told from an unused one.
func (c *connection) mayBeHalfMade(ctx context.Context, stream string) (info jetstream.StreamInfo, may bool, err error) {
	if !older(c.ConnectedServerVersion(), 2, 9, 15) {
		return info, false, nil
	}
	info, err = look[jetstream.StreamInfo](ctx, c, "STREAM.INFO."+stream, nil)
	return info, err == nil && info.State.LastSeq == 0 && info.State.Consumers == 0, err
}

// dropEndedPulls must come between the end of an inbox and a nak. An old server that
// finds only ended pulls for a redelivery steps back, and sends its latest message
// again, acked or not. It drops those pulls when asked about the consumer.
func (c *connection) dropEndedPulls(name consumerName) {
	if older(c.ConnectedServerVersion(), 2, 10, 14) {
		ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
		defer cancel()
		_, _ = c.consumerInfo(ctx, name)
	}
}
