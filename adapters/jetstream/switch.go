package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"go.uber.org/zap"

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
		return q.restoreSwitch(ctx, s)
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
	q.lastSwitched.Store(s, on)
	return on, nil
}

// restoreSwitch returns the state of a switch that is not stored. Turning one off stores that, so one that
// a sidecar has last seen on has been deleted. The sidecar writes it again, or the queue would start unasked.
func (q *queue) restoreSwitch(ctx context.Context, s broker.Switch) (on bool, err error) {
	if last, _ := q.lastSwitched.Load(s); last != true || !q.guarded.Load() {
		return false, nil
	}
	q.log.Error("antidote's records were deleted, with any ends of conversations; storing the switch again", zap.String("switch", string(s)))
	return true, q.SetSwitch(ctx, s, true)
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
