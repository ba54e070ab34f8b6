package door

import (
	"context"
	"errors"
)

// ErrNotListed says that the configuration leaves a queue alone.
var ErrNotListed = errors.New("the configuration does not list it")

// Guards is how a door finds the guard of a queue that an app has named.
type Guards interface {
	// Find returns the queue's guard, which it starts if need be. After
	// [ErrNotListed] or broker.ErrUnguardable a listener passes the queue through.
	Find(ctx context.Context, queue string) (Guard, error)
}
