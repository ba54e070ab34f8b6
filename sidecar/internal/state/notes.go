package state

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/antidote-mq/antidote/internal/broker"
)

// Notes holds a queue's latest note of each kind. It is nil for a queue that
// was never guarded, disabled or enabled.
type Notes map[broker.Kind]Note

// ReadNotes returns the notes of one queue, or of [broker.EveryQueue], by its name. It returns those that it found beside [broker.ErrListLost].
func ReadNotes(ctx context.Context, store broker.Records, queue string) (map[string]Notes, error) {
	records, err := store.List(ctx, queue, broker.KindQueue, broker.KindDisabled, broker.KindEnabled)
	if err != nil {
		err = fmt.Errorf("reading the list of queues: %w", err)
	}
	all := map[string]Notes{}
	for _, r := range records {
		if all[r.Queue] == nil {
			all[r.Queue] = Notes{}
		}
		// A note only explains a switch, so one that cannot be read hides no state.
		var note Note
		if json.Unmarshal(r.Value, &note) == nil {
			all[r.Queue][r.Kind] = note
		}
	}
	return all, err
}
