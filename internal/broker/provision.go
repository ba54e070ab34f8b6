package broker

import "context"

// Provisioner is a Queue whose broker cannot let a login create what antidote
// needs without also letting it read other queues.
type Provisioner interface {
	// Provision creates all that a login with only the permissions of the Footprint
	// needs, and applies the storage settings. Before a step that running replicas would
	// not follow it calls unguarded, and returns its error.
	Provision(ctx context.Context, unguarded func() error) error
}
