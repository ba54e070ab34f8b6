package listener

import (
	"errors"
	"strconv"
	"strings"
	"testing"
)

func TestSubscriptionsAreBoundedInNumberAndInBytes(t *testing.T) {
	t.Parallel()
	const sid = 1_000_000 // and up, so each has seven bytes
	for subject, fit := range map[string]int{"a": maxSubscriptions, strings.Repeat("a", 32<<10-7): maxSubscriptionBytes / (32 << 10)} {
		all := newSubscriptions()
		for i := range fit {
			if err := all.add(&subscription{subject: subject, sid: strconv.Itoa(sid + i)}); err != nil {
				t.Fatalf("subscription %d of %d: %v", i+1, fit, err)
			}
		}
		if err := all.add(&subscription{subject: subject, sid: "more"}); !errors.Is(err, errTooManySubscriptions) {
			t.Errorf("after %d: got %v", fit, err)
		}
	}
}

func TestADispatcherHoldsFewerOfLargeMessages(t *testing.T) {
	t.Parallel()
	large := &dispatcher{size: 1 << 20, openBytes: 256<<20 - 1}
	if n := large.limit(); n != 256 || large.full() {
		t.Errorf("it holds %d of 1 MiB, and is full: %t", n, large.full())
	}
	if large.openBytes++; !large.full() {
		t.Error("it is not full at 256 MiB")
	}
}
