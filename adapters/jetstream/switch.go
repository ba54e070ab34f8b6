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

func (q *queue) switchRecord(s broker.Switch, on bool) broker.Record {
	return broker.Record{Key: q.switchKey(s), Value: strconv.AppendBool(nil, on)}
}

func (q *queue) SetSwitch(ctx context.Context, s broker.Switch, on bool) error {
	return q.records.Put(ctx, q.switchRecord(s, on))
}

func (q *queue) Switch(ctx context.Context, s broker.Switch) (bool, error) {
	on, stored, err := q.storedSwitch(ctx, s)
	// Turning a switch off stores that, so one that a sidecar has last seen on, and that is not stored, has been deleted.
	// The sidecar writes it again, or the queue would start unasked.
	if last, _ := q.lastSwitched.Load(s); err != nil || stored || last != true || !q.guarded.Load() {
		return on, err
	}
	q.log.Error("antidote's records were deleted, with any ends of conversations; storing the switch again", zap.String("switch", string(s)))
	if err := q.restoreSwitch(ctx, s); err != nil {
		return true, fmt.Errorf("storing the switch %q: %w", s, err)
	}
	on, stored, err = q.storedSwitch(ctx, s)
	return on || !stored, err
}

func (q *queue) storedSwitch(ctx context.Context, s broker.Switch) (on, stored bool, err error) {
	data, err := q.readSwitch(ctx, s)
	if streamGone(err) || err == nil && isVacant(data) {
		return false, false, nil
	}
	var e envelope.Entry
	if err == nil {
		e, err = envelope.OpenEntry(data)
	}
	if err == nil && !e.Deleted {
		err = json.Unmarshal(e.Value, &on)
	}
	if err != nil {
		return false, false, fmt.Errorf("reading the switch %q: %w", s, err)
	}
	q.lastSwitched.Store(s, on)
	return on, true, nil
}

// isVacant reports whether a key holds no switch. An empty value is how other clients delete a key, and a
// redirect that is left leads to a stream that is gone.
func isVacant(data []byte) bool { return len(data) == 0 || isRedirect(data) }

// restoreSwitch turns a switch on, unless one is stored first, as an operator may be turning it off just now.
func (q *queue) restoreSwitch(ctx context.Context, s broker.Switch) error {
	record := q.switchRecord(s, true)
	store, err := q.records.storeToWrite(ctx, record.Key)
	if err != nil {
		return err
	}
	last, err := store.last(ctx, record.Key)
	if err != nil || !isVacant(last.Data) {
		return err
	}
	return store.writeEntryAfter(ctx, envelope.Entry{Record: record}, last.Sequence)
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
