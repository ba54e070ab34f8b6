package jetstream

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/broker"
)

// What antidote asks of the JetStream API. In each, S stands for a stream and C for a consumer.
var (
	// onTheirs is for the user's stream and consumer.
	onTheirs = []string{"STREAM.INFO.S", "STREAM.MSG.GET.S", "CONSUMER.INFO.S.C", "CONSUMER.MSG.NEXT.S.C"}
	// onOurs is for each of antidote's streams.
	onOurs = []string{"STREAM.*.S", "STREAM.MSG.*.S", "CONSUMER.*.S.>", "CONSUMER.MSG.NEXT.S.*"}
)

func (a *account) Footprint(needs broker.Needs) broker.Footprint {
	publish := []string{"_INBOX.>", a.prefix + ".>", a.records.root + ">"}
	allow := func(endpoints []string, on consumerName, acks bool) {
		for _, endpoint := range endpoints {
			words := strings.Split(endpoint, ".")
			for i, word := range words {
				words[i] = cmp.Or(map[string]string{"S": on.stream, "C": on.consumer}[word], word)
			}
			publish = append(publish, jetstream.DefaultAPIPrefix+strings.Join(words, "."))
		}
		if acks {
			// Newer servers put a domain and an account first.
			publish = append(publish, "$JS.ACK."+on.String()+".>", "$JS.ACK.*.*."+on.String()+".>")
		}
	}
	if len(needs.QueueGlobs) > 0 {
		// A wildcard cannot match part of a name, and antidote's names follow the queue's.
		allow(onOurs, consumerName{"*", "*"}, true)
		needs.Queues = nil
	} else {
		allow(onOurs, consumerName{stream: a.records.stream}, false)
		allow(onOurs, consumerName{stream: a.auditStream().name}, false)
	}
	for _, name := range needs.Queues {
		if user, err := parseQueueName(name); err == nil {
			allow(onTheirs, user, true)
			for _, r := range roles {
				allow(onOurs, consumerName{newOwnStream(a.prefix, r, user).name, "*"}, r != roleDead)
			}
		}
	}
	if needs.Fallback != "" || len(needs.AddressGlobs) > 0 {
		publish = append(publish, jetstream.DefaultAPIPrefix+"STREAM.NAMES")
	}
	if needs.Fallback != "" {
		publish = append(publish, needs.Fallback)
	}
	for _, glob := range needs.AddressGlobs {
		publish = append(publish, subjectsOf(glob))
	}
	slices.Sort(publish)
	return broker.Footprint{
		Shared: []broker.Object{{Kind: "key-value bucket", Name: sharedName(a.prefix, "records")}, streamObject(a.auditStream())},
		Permissions: map[string][]string{
			"publish":   slices.Compact(publish),
			"subscribe": {"_INBOX.>", a.prefix + ".events.*", a.records.changes, a.replicasSubject()},
		},
	}
}

// subjectsOf returns a wildcard that covers a glob, whose * can stand for several words.
func subjectsOf(glob string) string {
	if at := strings.IndexAny(glob, "*?>"); at >= 0 {
		return glob[:strings.LastIndex(glob[:at], ".")+1] + ">"
	}
	return glob
}
