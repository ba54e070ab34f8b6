package broker

import "context"

// Resuming is a Queue whose broker is slow to take back what a dead process held, and delivers later messages meanwhile.
type Resuming interface {
	// Resume has the unsettled messages of LaneFirst and LaneMain delivered next, in their order, and FirstInLine count
	// those of LaneFirst. It does that only if there are any, alone then reports that no running
	// replica can hold them, and no other reader shows. Call it after Prepare, and before any Source.
	Resume(ctx context.Context, alone func() bool) error
}
