package config

import (
	"strings"
	"testing"
	"time"
)

const retentionFile = `
listen: :5673
storage: {dead_letter_ttl: 14d}
queues:
  - {name: "orders.*", storage: {dead_letter_ttl: 6h}}
  - {name: "*.eu", storage: {dead_letter_ttl: forever}}
  - {name: orders.paid, storage: {dead_letter_ttl: 0}}
  - {name: orders.old}
`

func TestAQueueKeepsDeadLettersAsLongAsItsEntrySays(t *testing.T) {
	storage := input{file: retentionFile}.mustLoad(t).Storage
	for queue, want := range map[string]time.Duration{
		"orders.new": 6 * time.Hour, "orders.eu": 6 * time.Hour, "bills.eu": 0, "orders.paid": 0, "orders.old": 14 * day, "other": 14 * day,
	} {
		if got := storage.DeadLetterTTLOf(queue); got != want {
			t.Errorf("%s keeps dead letters for %v, want %v", queue, got, want)
		}
	}
}

func TestFlagsDoNotShortenTheRetentionOfAnEntry(t *testing.T) {
	storage := input{file: retentionFile, flags: "--queue bills.eu --storage-dead-letter-ttl 1h"}.mustLoad(t).Storage
	wantEqual(t, []time.Duration{0, time.Hour}, []time.Duration{storage.DeadLetterTTLOf("bills.eu"), storage.DeadLetterTTLOf("orders.old")})
}

func TestAQueueHasNoOtherStorageKey(t *testing.T) {
	for storage, want := range map[string]string{
		"{max_bytes: 1GB}":         "queues[0].storage.max_bytes: unknown key; it belongs under storage",
		"{dead_letter_ttl: never}": `not "never"; forever sets no limit`,
	} {
		if _, _, err := (input{file: "queues: [{name: a, storage: " + storage + "}]"}).load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want one with %q", storage, err, want)
		}
	}
}
