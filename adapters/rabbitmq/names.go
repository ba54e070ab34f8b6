package rabbitmq

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
)

// names makes the names of all that antidote creates. They are a stored format.
// The user's queue comes last in a name, so no two names can be the same.
type names struct{ prefix string }

// exchange is one of antidote's exchanges.
type exchange struct{ name, kind string }

func (n names) events() exchange   { return exchange{n.prefix + ".events", amqp.ExchangeTopic} }
func (n names) changes() exchange  { return exchange{n.prefix + ".changes", amqp.ExchangeFanout} }
func (n names) replicas() exchange { return exchange{n.prefix + ".replicas", amqp.ExchangeFanout} }

func (n names) records() string { return n.prefix + ".records" }
func (n names) inbox() string   { return n.of("inbox", strings.ToLower(rand.Text())) }

// lock names the lock on one of antidote's queues.
func (n names) lock(ours string) string {
	return n.of("lock", strings.TrimPrefix(ours, n.prefix+"."))
}

func (n names) marker(queue string, s broker.Switch) string { return n.of(string(s), queue) }

// place names the queue that holds copies. Only a retry queue has a delay.
func (n names) place(queue string, p broker.Place, delay time.Duration) string {
	if p == broker.PlaceRetry {
		return n.of(string(p)+"."+strconv.FormatInt(delay.Milliseconds(), 10), queue)
	}
	return n.of(string(p), queue)
}

func (n names) isOurs(name string) bool { return strings.HasPrefix(name, n.prefix+".") }

// of ends a name that would be too long with a hash of the whole.
func (n names) of(role, queue string) string {
	name := n.prefix + "." + role + "." + queue
	if len(name) <= wire.MaxShortString {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := "~" + hex.EncodeToString(sum[:16])
	return strings.ToValidUTF8(name[:wire.MaxShortString-len(suffix)], "") + suffix
}
