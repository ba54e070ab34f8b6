package rabbitmq

import (
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

// A changed name would strand what an earlier release stored.
func TestNamesAreAStoredFormat(t *testing.T) {
	t.Parallel()
	n, long := names{prefix: "antidote"}, strings.Repeat("q", 255)
	for _, c := range [][2]string{
		{n.place("orders", broker.PlaceFirst, 0), "antidote.first.orders"},
		{n.place("orders", broker.PlaceRetry, 10*time.Second), "antidote.retry.10000.orders"},
		{n.place("orders", broker.PlaceSuspects, 0), "antidote.suspects.orders"},
		{n.place("orders", broker.PlaceDead, 0), "antidote.dead.orders"},
		{n.marker("orders", broker.SwitchDisabled), "antidote.disabled.orders"},
		{n.marker("orders", broker.SwitchHandlingOff), "antidote.handling-off.orders"},
		{n.records(), "antidote.records"},
		{n.lock(n.records()), "antidote.lock.records"},
		{n.place(long, broker.PlaceDead, 0), "antidote.dead." + long[:208] + "~dbe5eaf51d555f3c4ba590301e33988b"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
