package jetstream

import (
	"testing"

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
