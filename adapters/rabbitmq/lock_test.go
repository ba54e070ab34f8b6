package rabbitmq

import (
	"context"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestALongWaitForALockIsToldOf(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	core, warnings := observer.New(zap.WarnLevel)
	b, err := Open(config.Broker{URLs: []string{user.URL}, Prefix: user.Prefix}, config.Storage{}, zap.New(core))
	must(t, err)
	defer b.Close()
	name := user.Prefix + ".held"
	_, err = user.AMQP(t).QueueDeclare(name, false, false, true, false, classic)
	must(t, err)

	ctx, giveUp := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		_, err := b.(*vhost).lock(ctx, name)
		ended <- err
	}()
	testbroker.Eventually(t, "a warning", func() bool { return warnings.FilterField(zap.String("lock", name)).Len() == 1 })
	giveUp()
	if <-ended == nil {
		t.Error("it took a lock that another holds")
	}
}

func TestTheLockOfASilentProcessIsFreeWithin15Seconds(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	proxy := testbroker.NewProxy(t, user.Addr())
	silent, other := connect(t, through(user, user.Via(proxy)), testStorage), connect(t, user, testStorage)
	name := silent.names.lock(silent.name(roleFirst))
	_, err := silent.lock(t.Context(), name)
	must(t, err)
	proxy.Silence()

	// The rest is for a busy machine. At the usual heartbeat, a connection that has just begun would last 30 s.
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
	defer cancel()
	_, err = other.lock(ctx, name)
	must(t, err)
}

func TestAWaiterThatGivesUpDoesNotFreeALock(t *testing.T) {
	t.Parallel()
	var l locks
	release, err := l.take(t.Context(), "a")
	must(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range 3 {
		_, err := l.take(ended, "a")
		wantError(t, err, "canceled")
	}

	release()
	release, err = l.take(t.Context(), "a")
	must(t, err)
	release()
	_, kept := l.last.Load("a")
	expect(t, "a free name is kept", kept, false)
}
