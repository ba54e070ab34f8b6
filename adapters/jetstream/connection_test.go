package jetstream

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// A request that meets an election is lost in the same way. Unless it is repeated, it ends in a time-out.
func TestARequestThatIsLostIsRepeated(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	proxy := testbroker.NewProxy(t, strings.TrimPrefix(their.URL, "nats://"))
	their.URL = "nats://" + proxy.Addr
	f := prepared(t, their, config.Storage{})
	f.keep(copyTo(broker.PlaceFirst, "0", []byte("0")))

	proxy.Lose("HPUB " + f.prefix + ".in.")
	f.keep(copyTo(broker.PlaceFirst, "1", []byte("1")))
	proxy.Lose("CONSUMER.INFO")
	waiting, err := f.FirstInLine(t.Context())
	must(t, err)
	equal(t, "copies", waiting, 2)

	line := f.read(broker.LaneFirst, 2)
	for i := range 2 {
		equal(t, "body", string(line.next().Message().Body), strconv.Itoa(i))
	}

	conn, err := f.link.current(t.Context())
	must(t, err)
	proxy.Lose(deleteEndpoint)
	must(t, conn.deleteCopy(t.Context(), f.streams[roleLine], 1))
}

// A server that was killed may have forgotten a delivery, and then does not answer its ack.
func TestAnAckThatIsNeverAnsweredDoesNotHoldUpReading(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	proxy := testbroker.NewProxy(t, strings.TrimPrefix(their.URL, "nats://"))
	their.URL = "nats://" + proxy.Addr
	main := prepared(t, their, config.Storage{}).read(broker.LaneMain, 2)
	their.Publish(t, testbroker.Message{ID: "a"})
	source := main.next().(*delivery).source

	proxy.Close()
	testbroker.Eventually(t, "the source to notice", func() bool {
		source.mu.Lock()
		defer source.mu.Unlock()
		if source.inbox == nil {
			source.unsent = []settlement{{subject: "$JS.ACK." + their.Name + ".1.999.999.1.0", word: wordAck}}
		}
		return source.inbox == nil
	})
	proxy.Open()
	began := time.Now()
	their.Publish(t, testbroker.Message{ID: "b"})
	equal(t, "the next message", main.next().Message().ID, "b")
	if took := time.Since(began); took >= requestTimeout {
		t.Errorf("it came after %s", took)
	}
}
