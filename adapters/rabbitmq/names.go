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
type names struct{ prefix, vhost string }

// exchange is one of antidote's exchanges.
type exchange struct{ name, kind string }

func (n names) events() exchange   { return exchange{n.prefix + ".events", amqp.ExchangeTopic} }
func (n names) replicas() exchange { return exchange{n.prefix + ".replicas", amqp.ExchangeFanout} }
func (n names) replies() exchange  { return exchange{n.prefix + ".replies", amqp.ExchangeDirect} }

// places leads to a store's queues, with their roles as routing keys.
func (n names) places(owner string) exchange {
	return exchange{n.of("places", owner), amqp.ExchangeDirect}
}

// news tells of changes to a store.
func (n names) news(owner string) exchange { return exchange{n.of("news", owner), amqp.ExchangeFanout} }

// flag names an exchange that says something by being there. No policy can remove
// an exchange, and a slow queue cannot hide one.
func (n names) flag(fact, owner string) exchange {
	return exchange{n.of(fact, owner), amqp.ExchangeDirect}
}

func (n names) inbox() string { return n.of("inbox", strings.ToLower(rand.Text())) }

// lock names the lock on one of antidote's queues.
func (n names) lock(ours string) string {
	return n.of("lock", strings.TrimPrefix(ours, n.prefix+"."))
}

// spare names the lock that stands in for one whose node is down.
func (n names) spare(lock string) string {
	return n.of("spare", strings.TrimPrefix(lock, n.prefix+"."))
}

// role is the job of one of a store's queues. It is part of the queue's name, and its routing key.
type role string

const (
	roleFirst    role = "line.first"
	roleSuspects role = "line.suspects"
	roleReady    role = "ready"
	roleBlocked  role = "blocked"
	roleLease    role = "lease"
	roleDead     role = "dead"
	roleRecords  role = "records"
	roleNet      role = "net"
	roleRegistry role = "queues"  // the records of the shared store
	rolePresence role = "present" // the records of which replicas run

	waitPrefix  = "wait."
	auditPrefix = "audit."
)

var placeRoles = map[broker.Place]role{
	broker.PlaceFirst: roleFirst, broker.PlaceSuspects: roleSuspects, broker.PlaceReady: roleReady, broker.PlaceDead: roleDead,
	broker.PlaceBlocked: roleBlocked,
}

func waitRole(delay time.Duration) role { return role(waitPrefix + delayItem(delay)) }

func delayItem(delay time.Duration) string { return strconv.FormatInt(delay.Milliseconds(), 10) }

// delay returns how long a role's messages wait, and false if they do not.
func (r role) delay() (time.Duration, bool) {
	item, waits := strings.CutPrefix(string(r), waitPrefix)
	ms, _ := strconv.ParseInt(item, 10, 64)
	return time.Duration(ms) * time.Millisecond, waits
}

// disposable reports whether a role's messages are of a kind that makes way for newer ones, and so has no net.
func (r role) disposable() bool {
	return r == rolePresence || r == roleLease || strings.HasPrefix(string(r), auditPrefix)
}

// onlyScanned reports whether nothing but a scan ever reads a role's queue. People read dead letters with other tools too.
func (r role) onlyScanned() bool {
	_, waits := r.delay()
	return waits || r == roleRecords || r == roleRegistry || r == rolePresence || strings.HasPrefix(string(r), auditPrefix)
}

// queue returns the role whose queue a routing key leads to.
func (r role) queue() role {
	if strings.HasPrefix(string(r), role("").fallKey()) {
		return roleNet
	}
	return r
}

// fallKey is the routing key with which a role's messages fall into the net.
func (r role) fallKey() string { return string(roleNet) + "." + string(r) }

// hashSuffixLength is that of the end of a name that would be too long.
const hashSuffixLength = 33

func (n names) isOurs(name string) bool { return strings.HasPrefix(name, n.prefix+".") }

// of names something of a queue's or, with no queue, something shared. It ends a
// name that would be too long with a hash of the whole.
func (n names) of(job, queue string) string {
	name := n.prefix + "." + job
	if queue != "" {
		name += "." + queue
	}
	return shorten(name, wire.MaxShortString)
}

// inStream returns a queue's name as it stands in its net's. The broker names a stream's
// directory after its vhost, its name and a time, and a file's name has 255 bytes at most.
func (n names) inStream(queue string) string {
	const forTime = 25
	return shorten(queue, max(wire.MaxShortString-forTime-len(n.vhost)-len(n.of(string(roleNet), "")), hashSuffixLength))
}

func shorten(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return strings.ToValidUTF8(name[:limit-hashSuffixLength], "") + "~" + hex.EncodeToString(sum[:16])
}
