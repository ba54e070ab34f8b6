// Package e2e tests the built binary as a user runs it. See docs/testing.md.
package e2e

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestMain(m *testing.M) { rig.Main(m) }

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func expectText(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %s", what, part, text)
		}
	}
}

func expectBody(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Errorf("%s has %d bytes, %.40q; want %d, %.40q", what, len(got), got, len(want), want)
	}
}

// expectWhole checks that a dead letter is the message that was sent.
func expectWhole(t *testing.T, r *rig.Rig, letter rig.DeadLetter, sent testbroker.Message) {
	t.Helper()
	expect(t, "the dead letter's message_id", letter.MessageID, sent.ID)
	expect(t, sent.ID+"'s subject", letter.Subject, r.Queue.Subject)
	expectBody(t, sent.ID+"'s dead letter", letter.Body, sent.Body)
	for name, value := range sent.Headers {
		expect[any](t, sent.ID+"'s header "+name, letter.Headers[name], value)
	}
}

// expectDead checks that the dead letters are exactly these messages, whole.
func expectDead(t *testing.T, r *rig.Rig, sent ...testbroker.Message) map[string]rig.DeadLetter {
	t.Helper()
	letters, byID := r.DeadLetters(), map[string]rig.DeadLetter{}
	expect(t, "dead letters", len(letters), len(sent))
	for _, letter := range letters {
		byID[letter.MessageID] = letter
	}
	for _, m := range sent {
		if letter, found := byID[m.ID]; found {
			expectWhole(t, r, letter, m)
		} else {
			t.Errorf("%s is not among the dead letters", m.ID)
		}
	}
	return byID
}

// publish sends n orders of that name to the rig's queue.
func publish(t *testing.T, r *rig.Rig, name string, n int) []testbroker.Message {
	t.Helper()
	orders := rig.Orders(name, n)
	r.Queue.Publish(t, orders...)
	return orders
}

// latch holds handlers until it is opened, or the test ends.
func latch(t *testing.T) (wait, open func()) {
	opened := make(chan struct{})
	return func() {
		select {
		case <-opened:
		case <-t.Context().Done():
		}
	}, func() { close(opened) }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
