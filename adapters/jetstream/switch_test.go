package jetstream

import (
	"testing"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

func TestASidecarKeepsItsQueueDisabledThoughTheRecordsAreDeleted(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	sidecar, command := prepared(t, their, config.Storage{}), newFixture(t, their, config.Storage{})
	sidecar.read(broker.LaneFirst, 1)
	disabled := func(f *fixture) bool {
		on, err := f.Switch(t.Context(), broker.SwitchDisabled)
		must(t, err)
		return on
	}
	for _, on := range []bool{true, false} {
		must(t, command.SetSwitch(t.Context(), broker.SwitchDisabled, on))
		equal(t, "before the deletion", []bool{disabled(command), disabled(sidecar)}, []bool{on, on})
		must(t, command.js.DeleteStream(t.Context(), command.records.bucket.name))
		equal(t, "for a command, which stores nothing", disabled(command), false)
		equal(t, "for the sidecar, and then for all", []bool{disabled(sidecar), disabled(command)}, []bool{on, on})
	}
}

func TestASwitchThatIsStoredAgainDoesNotUndoAnEnable(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	restored := envelope.Entry{Record: f.switchRecord(broker.SwitchDisabled, true)}
	store, err := f.records.storeToWrite(t.Context(), restored.Key)
	must(t, err)
	// This is how other clients delete a key.
	vacant, err := store.write(t.Context(), leafOf(restored.Key), nil)
	must(t, err)
	disabled := func() bool {
		on, err := f.Switch(t.Context(), broker.SwitchDisabled)
		must(t, err)
		return on
	}
	must(t, f.restoreSwitch(t.Context(), broker.SwitchDisabled))
	equal(t, "with no enable", disabled(), true)

	must(t, f.SetSwitch(t.Context(), broker.SwitchDisabled, false))
	must(t, f.restoreSwitch(t.Context(), broker.SwitchDisabled))
	equal(t, "after an enable that came before its look", disabled(), false)
	for _, seen := range []uint64{0, vacant} {
		must(t, store.writeEntryAfter(t.Context(), restored, seen))
		equal(t, "after an enable that came between its look and its write", disabled(), false)
	}
}
