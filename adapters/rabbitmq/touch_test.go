package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAReplicaThatGoesSilentAsItTouchesAQueueKeepsNoOneFromReadingIt(t *testing.T) {
	t.Parallel()
	for _, r := range []role{roleDead, roleRecords} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			user := testbroker.NewQueue(t, testbroker.Quorum)
			p := connect(t, user, testStorage)
			letters := p.keep(broker.PlaceDead, "d", 3, 0)
			must(t, p.Records().Put(t.Context(), p.record("a", "1")))

			proxy := testbroker.NewProxy(t, user.Addr())
			silent := connect(t, through(user, user.Via(proxy)), testStorage)
			must(t, silent.touch(t.Context(), p.name(r)))
			proxy.SilenceAfter(p.name(r))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if silent.touch(ctx, p.name(r)) == nil {
				t.Fatal("the touch was answered")
			}

			expectAll(t, "the dead letters", p.letters(), letters)
			expectAll(t, "the records", p.conversations(), []string{"a=1"})
		})
	}
}

func TestATouchFailsUnlessTheQueueHasAnswered(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	p := connect(t, user, testStorage)
	if err := p.touch(t.Context(), p.name(roleDead)); !errors.Is(err, broker.ErrNoQueue) {
		t.Errorf("a touch of a missing queue returned %v", err)
	}

	resume := user.Node.Stall(t, user.Name)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := p.touch(ctx, user.Name); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a touch of a stalled queue returned %v", err)
	}
	resume()

	must(t, p.touch(t.Context(), user.Name))
	_, err := p.countOnceLeftTo(t.Context(), user.Name, 0)
	must(t, err)
}

// A second consumer, which finds the reason of a refusal, does not end with its start.
func TestATouchThatIsAnsweredTakesOneConsumer(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Quorum)
	proxy := testbroker.NewProxy(t, user.Addr())
	var named atomic.Int64
	proxy.Tap(func(sent io.Reader) {
		for data := make([]byte, 64<<10); ; {
			n, err := sent.Read(data)
			if named.Add(int64(bytes.Count(data[:n], []byte(user.Name)))); err != nil {
				return
			}
		}
	})
	p := connect(t, through(user, user.Via(proxy)), testStorage)
	const touches = 20
	before := named.Load()
	for range touches {
		must(t, p.touch(t.Context(), user.Name))
	}
	// The client can miss an answer that comes together with the session's end.
	if n := named.Load() - before; n > touches*3/2 {
		t.Errorf("%d touches named the queue %d times", touches, n)
	}
}
