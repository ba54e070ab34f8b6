package operator

import (
	"context"
	"fmt"

	"github.com/antidote-mq/antidote/internal/broker"
)

// Prepare creates what antidote keeps for a queue, so that a login with only the
// permissions that [Operator.Check] prints can guard it. It is safe to interrupt and repeat.
func (o Operator) Prepare(ctx context.Context, name string) error {
	q, err := o.open(name)
	if err != nil {
		return err
	}
	if p, needed := q.Operated.(broker.Provisioner); needed {
		return p.Provision(ctx, func() error { return o.checkUnguarded(ctx, name) })
	}
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	return q.Prepare(ctx)
}

// checkUnguarded returns an error if a replica guards the queue, or may.
func (o Operator) checkUnguarded(ctx context.Context, name string) error {
	asked, err := o.askReplicas(ctx, name)
	if replicas := asked.answered[name]; len(replicas) > 0 {
		return fmt.Errorf("%s is %w: the replica %q guards it; stop its sidecars first", name, broker.ErrInUse, replicas[0].ID)
	}
	if err != nil {
		return err
	}
	return asked.allAnswered(name)
}
