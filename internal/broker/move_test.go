package broker_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/internal/broker"
)

func TestMoveRemovesOnlyWhatWasCopied(t *testing.T) {
	t.Parallel()
	full, away, stuck := errors.New("full"), errors.New("away"), errors.New("stuck")
	for name, c := range map[string]struct {
		stored            []error
		removal, returned error
		calls             []string
	}{
		"all are confirmed": {stored: []error{nil, nil, nil}, calls: []string{"store", "remove", "a", "b", "c"}},
		"one is refused":    {stored: []error{nil, full, nil}, returned: full, calls: []string{"store", "remove", "a", "c"}},
		"none is confirmed": {stored: []error{full, away, away}, returned: full, calls: []string{"store"}},
		"the removal fails": {stored: []error{full, nil, away}, removal: stuck, returned: stuck, calls: []string{"store", "remove", "b"}},
	} {
		var calls []string
		err := broker.Move([]string{"a", "b", "c"}, func([]string) []error {
			calls = append(calls, "store")
			return c.stored
		}, func(copied []string) error {
			calls = append(append(calls, "remove"), copied...)
			return c.removal
		})
		if !errors.Is(err, c.returned) || !slices.Equal(calls, c.calls) {
			t.Errorf("%s: got %v after %q, want %v after %q", name, err, calls, c.returned, c.calls)
		}
	}
}
