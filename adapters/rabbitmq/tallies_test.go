package rabbitmq

import (
	"strconv"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func (p process) putTally(item string, value int, life time.Duration) {
	p.t.Helper()
	key := broker.Key{Kind: broker.KindTally, Queue: p.owner, Item: item}
	must(p.t, p.Records().Put(p.t.Context(), broker.Record{Key: key, Value: []byte(strconv.Itoa(value)), Expires: time.Now().Add(life)}))
}

func TestAWriterOfTalliesRemovesThoseThatAreReplacedOrExpired(t *testing.T) {
	t.Parallel()
	p := start(t, testbroker.NewQueue(t, testbroker.Classic))
	p.putTally("gone", 0, -time.Second)
	for n := 1; n < talliesPerCompaction; n++ {
		p.putTally("here", n, time.Hour)
	}
	testbroker.Eventually(t, "one write to be left behind the sentinel", func() bool {
		found, err := p.depth(t.Context(), roleRecords)
		return err == nil && found.Messages == 2 && found.Consumers == 0
	})
	listed, err := p.Records().List(t.Context(), p.owner, broker.KindTally)
	must(t, err)
	expect(t, "tallies", len(listed), 1)
	expect(t, "the tally", string(listed[0].Value), strconv.Itoa(talliesPerCompaction-1))
}
