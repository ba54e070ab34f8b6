package rabbitmq

import (
	"context"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestAChannelThatOpensAfterItsContextHasEndedIsClosed(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	p, login := connectAsNewUser(t, user)
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	// No channel opens while the links dial, so each call returns before its channel is there.
	links := []*link{p.consuming, p.control}
	for _, l := range links {
		l.dialing.Lock()
	}
	_ = (&source{queue: p.queue}).read(ended)
	_ = p.Overhear(ended, nil, nil)
	_, _ = p.net.end(ended)
	p.answerCounts(ended, &scan{name: user.Name, left: 1}, countKey)
	_, _ = p.control.open(ended, func(ch *channel) error {
		_, err := ch.Consume(user.Name, "", false, false, false, false, nil)
		return err
	})
	for _, l := range links {
		l.dialing.Unlock()
		l.calls.Wait()
	}

	testbroker.Eventually(t, "the login to have no channel", func() bool {
		return !strings.Contains(user.Node.Ctl(t, "list_channels", "user"), login.Name)
	})
}

func TestMoreQuestionsAtOnceThanTheBrokerAllowsChannelsAreAllAnswered(t *testing.T) {
	t.Parallel()
	p := connect(t, testbroker.NewQueue(t, testbroker.Classic), testStorage)
	conn, err := p.control.connection()
	must(t, err)
	var asking errgroup.Group
	for range int(conn.Config.ChannelMax) + 500 {
		asking.Go(func() error {
			_, err := p.inspect(t.Context(), p.owner)
			return err
		})
	}
	must(t, asking.Wait())
}
