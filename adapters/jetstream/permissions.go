package jetstream

import (
	"slices"
	"strings"

	"github.com/antidote-mq/antidote/internal/broker"
)

// What antidote asks of the JetStream API. In each, {S} stands for a stream and {C} for a consumer.
//
// A login that may create or change a stream can give it any other as a source, and
// so read that. Only globs get those rights; a named queue's streams come from [queue.Provision].
var (
	toConsume = []string{"STREAM.INFO.{S}", "CONSUMER.INFO.{S}.{C}", "CONSUMER.MSG.NEXT.{S}.{C}"}
	toLookUp  = []string{"STREAM.MSG.GET.{S}"}
	toScan    = slices.Concat(toConsume, toLookUp, []string{"CONSUMER.CREATE.{S}.>", "CONSUMER.DELETE.{S}.{C}"})
	toOwn     = slices.Concat(toScan, []string{"STREAM.MSG.DELETE.{S}", "STREAM.DELETE.{S}"})
	toCreate  = slices.Concat(toOwn, []string{"STREAM.CREATE.{S}", "STREAM.UPDATE.{S}", "CONSUMER.NAMES.{S}"})
)

// grants collects the subjects that a login needs.
type grants struct {
	target
	publish, subscribe []string
}

func (g *grants) allow(endpoints []string, on consumerName) {
	names := strings.NewReplacer("{S}", on.stream, "{C}", on.consumer)
	for _, endpoint := range endpoints {
		g.publish = append(g.publish, g.api+names.Replace(endpoint))
	}
}

func (g *grants) allowAcks(on consumerName) { g.publish = append(g.publish, g.ackSubjects(on)...) }

// Footprint uses what the connection and earlier reviews have shown. It is wider without them.
func (a *account) Footprint(needs broker.Needs) broker.Footprint {
	g := grants{target: targetAt(a.link.config.Domain, "")}
	if c, _, _ := a.link.state(); c != nil {
		g.target = c.target
	} else if g.domain == noDomain {
		g.domain = "*"
	}
	g.subscribe = []string{a.prefix + ".events.*", a.replicasSubject()}
	g.publish = append([]string{g.api + "INFO", g.api + "STREAM.NAMES"}, g.subscribe...)
	footprint := broker.Footprint{Shared: []broker.Object{{Kind: "key-value bucket", Name: sharedName(a.prefix, "records")}, streamObject(a.auditStream())}}
	if len(needs.QueueGlobs) > 0 {
		a.grantEveryQueue(&g)
	} else {
		a.grantNamed(&g, needs.Queues)
		footprint.Before = "A login with only these permissions can create no stream, so first run `antidote prepare` with one that can."
	}
	if needs.Fallback != "" {
		g.publish = append(g.publish, needs.Fallback)
	}
	for _, glob := range needs.AddressGlobs {
		g.publish = append(g.publish, subjectsOf(glob))
	}
	slices.Sort(g.publish)
	slices.Sort(g.subscribe)
	footprint.Permissions = map[string][]string{"publish": slices.Compact(g.publish), "subscribe": slices.Compact(g.subscribe)}
	return footprint
}

// grantEveryQueue is for globs. A wildcard cannot match part of a name, and antidote's names follow the queue's.
func (a *account) grantEveryQueue(g *grants) {
	g.allow(toCreate, consumerName{"*", "*"})
	g.publish = append(g.publish, "$JS.ACK.>", "_INBOX.>", a.prefix+".in."+g.domain+".>",
		g.writePrefix(a.records.bucket.ownStream)+">")
	g.subscribe = append(g.subscribe, "$JS.ACK.>", "_INBOX."+a.prefix+".>", a.records.bucket.changes, a.prefix+".changes.>")
}

func (a *account) grantNamed(g *grants, names []string) {
	g.allow(toScan, consumerName{a.auditStream().name, "*"})
	g.publish = append(g.publish, g.writePrefix(a.auditStream())+"*", a.inboxes(inboxStatus)+">")
	g.subscribe = append(g.subscribe, a.inboxes(inboxShared)+">", a.inboxes(inboxStatus)+">")
	for _, name := range names {
		q, err := a.queue(name)
		if err != nil {
			continue
		}
		g.allow(toConsume, q.user)
		g.allowAcks(q.user)
		// A lookup reaches all of the stream, which is more than a filtered consumer's messages.
		if c := &q.userSettings().consumer.Config; filtersOf(c)[0] == ">" || c.HeadersOnly || c.MaxDeliver > 0 {
			g.allow(toLookUp, q.user)
		}
		for _, stream := range q.allStreams() {
			g.allow(toOwn, consumerName{stream.name, "*"})
			g.publish = append(g.publish, g.writePrefix(stream)+">")
		}
		g.allowAcks(consumerName{q.streams[roleLine].name, "*"})
		g.allowAcks(consumerName{q.streams[roleRetry].name, "*"})
		g.subscribe = append(g.subscribe, q.link.inboxes+">", q.state.changes)
		g.subscribe = append(g.subscribe, g.ackSubjects(q.user)...)
	}
}

// subjectsOf returns a wildcard that covers a glob, whose * can stand for several words.
func subjectsOf(glob string) string {
	if at := strings.IndexAny(glob, "*?>"); at >= 0 {
		return glob[:strings.LastIndex(glob[:at], ".")+1] + ">"
	}
	return glob
}
