package rabbitmq

import (
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/time/rate"
)

func TestAMemberIsCheckedOnlyInASilenceThatHasACause(t *testing.T) {
	t.Parallel()
	var f flow
	conn, oneQuietCheck := new(amqp.Connection), rate.NewLimiter(0, 1)
	look := func(what string, deliveries uint64, want bool) {
		t.Helper()
		f.received.Add(deliveries)
		expect(t, what, f.wantsCheck(conn, oneQuietCheck), want)
	}
	look("a new connection", 0, true)
	f.checked(conn)
	look("an idle queue", 0, false)
	look("a queue that delivers", 1, false)
	look("a silence after one delivery", 0, true)
	look("a check that had no result", 0, true)
	f.checked(conn)
	look("a queue that delivers", busyAfter-1, false)
	look("a second silence after a few", 0, false)
	look("a queue that delivers", 1, false)
	look("a silence after many", 0, true)
	f.checked(conn)
	f.doubted.Store(true)
	look("a doubt", 0, true)
}

func TestAChecksTimeRunsFromItsFirstTry(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var f flow
		for _, tries := range []int{3, 1} {
			for range tries {
				f.checking()
				time.Sleep(time.Second)
			}
			expect(t, "the time of a check", f.checked(nil), time.Duration(tries)*time.Second)
		}
	})
}
