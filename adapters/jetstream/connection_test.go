package jetstream

import (
	"strconv"
	"strings"
	"testing"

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

	proxy.Lose("HPUB " + f.streams[roleLine].root)
	f.keep(copyTo(broker.PlaceFirst, "1", []byte("1")))
	proxy.Lose("CONSUMER.INFO")
	waiting, err := f.FirstInLine(t.Context())
	must(t, err)
	equal(t, "copies", waiting, 2)

	line := f.read(broker.LaneFirst, 2)
	for i := range 2 {
		equal(t, "body", string(line.next().Message().Body), strconv.Itoa(i))
	}
}
