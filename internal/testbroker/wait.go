package testbroker

import (
	"errors"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should come soon.
// It is long because the machine may be busy: a passing test never waits it out.
const Patience = time.Minute

// Eventually waits until done reports true, or fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	Await(t, func() error {
		if !done() {
			return errors.New(what)
		}
		return nil
	})
}

// Await waits until check returns nil, or fails the test with its last error after Patience.
func Await(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}
