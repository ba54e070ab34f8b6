package testbroker

import (
	"testing"
	"time"
)

// Patience is how long a test waits for something that should come soon.
// It is long because the machine may be busy: a passing test never waits it out.
const Patience = time.Minute

// Eventually waits until done reports true, or fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain for: %s", Patience, what)
		}
		time.Sleep(pause)
	}
}
