//go:build long

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/cost"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestCostOfLargeMessages(t *testing.T) {
	for _, run := range cost.Runs() {
		t.Run(run.String(), func(t *testing.T) {
			m := run.Measure(t)
			if t.Logf("the app held %.0f MiB, and the sidecar %.0f", m.Held, m.Peak); m.Peak > m.Held+128 {
				t.Error("want at most 128 MiB more")
			}
		})
	}
}

// RabbitMQ hangs up on a client that reads nothing for 30 s. Its messages would then come again.
func TestCostOfAStalledAppIsNoDuplicate(t *testing.T) {
	run := cost.Run{Row: rig.Row{Door: rig.Push, Kind: testbroker.Quorum}, Size: 4 << 20, Messages: 96, Concurrency: 8, AfterSmall: true, Stall: 40 * time.Second}
	m := run.Measure(t)
	if t.Logf("the app held %.0f MiB, and the sidecar %.0f", m.Held, m.Peak); m.Peak > m.Held+128+2*run.Stall.Seconds() {
		t.Error("want at most 128 MiB more, and 2 MiB for each second of the stall")
	}
}

func TestCostOfAStopDuringARunIsNoDuplicate(t *testing.T) {
	for _, row := range rig.EveryKind {
		run := cost.Run{Row: row, Size: 4 << 20, Messages: 48, Concurrency: 4, AfterSmall: true, Restart: true}
		t.Run(run.String(), func(t *testing.T) { run.Measure(t) })
	}
}

func TestCostKeepsWithinAMemoryLimit(t *testing.T) {
	for _, row := range rig.EveryBroker {
		// The app asks for 256 MiB at once.
		run := cost.Run{Row: row, Size: 4 << 20, Messages: 96, Concurrency: 64, AfterSmall: true, Env: []string{"GOMEMLIMIT=104MiB"}}
		t.Run(run.String(), func(t *testing.T) {
			// The limit leaves out the program's file.
			m := run.Measure(t)
			if t.Logf("the app held %.0f MiB, and the sidecar %.0f", m.Held, m.Peak); m.Peak > 128 {
				t.Error("want at most 128 MiB")
			}
		})
	}
}

func TestCostOfAnIdleQueue(t *testing.T) {
	// What RabbitMQ's places cost is shared by all replicas, and is in the bench's table.
	idles := slices.DeleteFunc(cost.Idles(), func(i cost.Idle) bool { return i.Used && i.Kind != testbroker.JetStream })
	cost.MeasureIdle(t, idles, func(t *testing.T, i cost.Idle, rates cost.Rates) {
		limit := 0.2
		switch i.Door {
		case rig.NATS:
			limit += 4.0 / 30 // The server checks each of the app's own pulls.
		case rig.NATSPush:
			limit += 1.0 / 10 // With no pull open, only a look shows that the consumer has gone.
		}
		if t.Logf("%.3f requests a second: %s", rates.Total(), rates); rates.Total() > limit || rates.Total() == 0 {
			t.Errorf("want some, and at most %.2f", limit)
		}
	})
}
