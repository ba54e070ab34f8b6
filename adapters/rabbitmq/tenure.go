package rabbitmq

import (
	"context"
	"errors"

	"github.com/antidote-mq/antidote/internal/broker"
)

func (q *queue) Own(context.Context) (broker.Tenure, error) { return nil, errors.ErrUnsupported }
func (q *queue) Blocked(context.Context) (int, error)       { return 0, nil }
func (q *queue) SingleActive() bool                         { return false }
