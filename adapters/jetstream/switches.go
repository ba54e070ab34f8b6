package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

var switches = []broker.Switch{broker.SwitchDisabled, broker.SwitchHandlingOff}

func (q *queue) switchKey(s broker.Switch) broker.Key {
	return broker.Key{Kind: broker.KindSwitch, Queue: q.user.String(), Item: string(s)}
}

func (q *queue) SetSwitch(ctx context.Context, s broker.Switch, on bool) error {
	return q.records.Put(ctx, broker.Record{Key: q.switchKey(s), Value: strconv.AppendBool(nil, on)})
}

func (q *queue) Switch(ctx context.Context, s broker.Switch) (on bool, err error) {
	data, err := q.readSwitch(ctx, s)
	// An empty value is how other clients delete a key. A redirect that is left leads to a stream that is gone.
	if streamGone(err) || err == nil && (len(data) == 0 || isRedirect(data)) {
		return false, nil
	}
	var e envelope.Entry
	if err == nil {
		e, err = envelope.OpenEntry(data)
	}
	if err == nil && !e.Deleted {
		err = json.Unmarshal(e.Value, &on)
	}
	if err != nil {
		return false, fmt.Errorf("reading the switch %q: %w", s, err)
	}
	return on, nil
}

// readSwitch takes one request, unless that shows that the records may have moved.
func (q *queue) readSwitch(ctx context.Context, s broker.Switch) ([]byte, error) {
	if store := q.lastStore.Load(); store != nil {
		if data, err := store.read(ctx, q.switchKey(s)); !isRedirect(data) && !streamGone(err) && !denied(err) {
			return data, err
		}
	}
	store, err := q.relocate(ctx)
	if err != nil {
		return nil, err
	}
	return store.read(ctx, q.switchKey(s))
}
