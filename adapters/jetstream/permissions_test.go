package jetstream

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func (f *fixture) provision() {
	f.t.Helper()
	must(f.t, f.Provision(f.t.Context(), func() error { return nil }))
}

func (f *fixture) disabled() bool {
	f.t.Helper()
	on, err := f.Switch(f.t.Context(), broker.SwitchDisabled)
	must(f.t, err)
	return on
}

func (f *fixture) endings(queue string) []broker.Record {
	f.t.Helper()
	records, err := f.Records().List(f.t.Context(), queue, broker.KindConversation)
	must(f.t, err)
	return records
}

// allowedOnly returns the queue as a login with only these permissions reaches it.
func allowedOnly(t *testing.T, their *testbroker.Queue, permissions map[string][]string) *testbroker.Queue {
	t.Helper()
	list := func(operation string) string { return `["` + strings.Join(permissions[operation], `", "`) + `"]` }
	their.Server.Reconfigure(t, "no_auth_user: admin",
		testbroker.Authorization("users: [{user: admin}, {user: team, password: p, permissions: {publish: %s, subscribe: %s}}]", list("publish"), list("subscribe")))
	limited := *their
	limited.URL = withLogin(their.URL, "team:p")
	return &limited
}

func (f *fixture) printedPermissions() map[string][]string {
	f.t.Helper()
	_, err := f.Review(f.t.Context())
	must(f.t, err)
	return f.Footprint(broker.Needs{Queues: []string{f.their.Name}}).Permissions
}

// useEverything does all that a sidecar and the commands do, and checks that the server complained of nothing.
func (f *fixture) useEverything() {
	t := f.t
	t.Helper()
	f.their.Publish(t, testbroker.Message{ID: "a"})
	must(t, f.Prepare(t.Context()))
	changes, events := f.watch(), f.overhear()
	f.Answer(func() []byte { return []byte("here") })
	large := make([]byte, 1<<20)
	f.keep(copyTo(broker.PlaceFirst, "f", nil), copyTo(broker.PlaceRetry, "r", large), copyTo(broker.PlaceDead, "d", large))
	for _, l := range []broker.Lane{broker.LaneMain, broker.LaneReady, broker.LaneFirst} {
		source := f.read(l, 1)
		source.next().Ack()
		source.Close()
	}
	f.awaitCounts(broker.Counts{Dead: 1})
	must(t, f.Sweep(t.Context(), func(_ []broker.DeadLetter, remove broker.Remove) error { return remove(t.Context(), []int{0}) }))

	ended := ending(f.their.Name, "a")
	must(t, f.Records().Put(t.Context(), ended))
	equal(t, "the change", received(t, changes).Key, ended.Key)
	equal(t, "records", f.endings(broker.EveryQueue), []broker.Record{ended})
	tally := broker.Record{Key: broker.Key{Kind: broker.KindTally, Queue: f.their.Name, Item: "guard"}, Expires: time.Now().Add(time.Hour).UTC()}
	must(t, f.Records().Put(t.Context(), tally))
	equal(t, "the change", received(t, changes).Record, tally)
	tallies, err := f.Records().List(t.Context(), f.their.Name, broker.KindTally)
	must(t, err)
	equal(t, "tallies", tallies, []broker.Record{tally})
	must(t, errors.Join(f.Records().Delete(t.Context(), ended.Key), f.SetSwitch(t.Context(), broker.SwitchDisabled, true),
		f.Append(t.Context(), broker.AuditActions, [][]byte{[]byte("did")}), f.Announce(t.Context(), "queue_paused", []byte("paused"))))
	equal(t, "disabled", f.disabled(), true)
	equal(t, "the event", received(t, events), "paused")
	entries, err := f.Entries(t.Context(), broker.AuditActions)
	must(t, err)
	equal(t, "entries", len(entries), 1)
	testbroker.Eventually(t, "an answer", func() bool {
		replies, err := f.Ask(t.Context(), 100*time.Millisecond)
		must(t, err)
		return len(replies) == 1
	})
	_, err = f.Retire(t.Context())
	must(t, errors.Join(err, f.Ping(t.Context())))
	conn, _, _ := f.link.state()
	conn.mu.Lock()
	defer conn.mu.Unlock()
	must(t, conn.serverError)
}

func TestThePrintedPermissionsAreEnoughForAnOwner(t *testing.T) {
	t.Parallel()
	admin := newFixture(t, testbroker.StartNATS(t).NewQueue(t), config.Storage{})
	admin.provision()
	f := prepared(t, allowedOnly(t, admin.their, admin.printedPermissions()), config.Storage{})
	admin.publishNumbered(0, 3)
	admin.strand(f.user, 2)
	_, end := f.own()
	f.keep(copyTo(broker.PlaceBlocked, "b", make([]byte, 1<<20)))
	end()
	owned, end := f.own()
	f.readInOrder(owned, 1).expectInOrder(0, 3)
	held, err := owned.Fetch(t.Context(), []string{"b"})
	must(t, err)
	held[0].Ack()
	end()
	f.awaitCounts(broker.Counts{})
	conn, _, _ := f.link.state()
	conn.mu.Lock()
	defer conn.mu.Unlock()
	must(t, conn.serverError)
}

func TestTheManualsPermissionsForEveryQueueAreThosePrintedAndEnough(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/jetstream.md")
	must(t, err)
	their := testbroker.StartNATS(t).NewQueue(t)
	their.Prefix = "antidote"
	admin := newFixture(t, their, config.Storage{})
	must(t, admin.Ping(t.Context()))
	permissions := admin.Footprint(broker.Needs{QueueGlobs: []string{"*"}}).Permissions
	for _, subject := range slices.Concat(permissions["publish"], permissions["subscribe"]) {
		if !strings.Contains(string(manual), fmt.Sprintf("%q", subject)) {
			t.Errorf("the manual lacks %q", subject)
		}
	}
	limited := allowedOnly(t, their, permissions)
	prepared(t, limited, config.Storage{})
	newFixture(t, limited, config.Storage{MaxBytes: 64 << 20}).useEverything()
	newFixture(t, limited, config.Storage{}).provision()
}

func TestThePermissionsOfOneQueueAreEnoughOnceItIsProvisioned(t *testing.T) {
	t.Parallel()
	their := testbroker.StartNATS(t).NewQueue(t)
	f := newFixture(t, allowedOnly(t, their, newFixture(t, their, config.Storage{}).printedPermissions()), config.Storage{})
	mustSay(t, f.Prepare(t.Context()), "run `antidote prepare`")
	newFixture(t, their, config.Storage{}).provision()
	f.useEverything()
}

func TestThePermissionsOfOneQueueReachNoOther(t *testing.T) {
	t.Parallel()
	their := withConsumer(t, testbroker.StartNATS(t).NewQueue(t), jetstream.ConsumerConfig{})
	permissions := newFixture(t, their, config.Storage{}).printedPermissions()
	limited := allowedOnly(t, their, permissions)
	own, inBucket, separate := prepared(t, their, config.Storage{}), prepared(t, their.Sibling(t), config.Storage{}), prepared(t, their.Another(t), config.Storage{})
	own.provision()
	separate.provision()

	for _, other := range []*fixture{inBucket, separate} {
		other.keep(copyTo(broker.PlaceDead, "d", nil))
		must(t, other.Records().Put(t.Context(), ending(other.their.Name, "a")))
		reached := *other.their
		reached.URL = limited.URL
		f := newFixture(t, &reached, config.Storage{})
		_, switchErr := f.Switch(t.Context(), broker.SwitchDisabled)
		_, listErr := f.Records().List(t.Context(), reached.Name, broker.KindConversation)
		_, retireErr := f.Retire(t.Context())
		for action, err := range map[string]error{
			"Prepare": f.Prepare(t.Context()), "Switch": switchErr, "List": listErr, "Retire": retireErr,
			"DeadLetters": f.DeadLetters(t.Context(), func(broker.DeadLetter) error { return nil }),
			"Store":       f.Store(t.Context(), []broker.Copy{copyTo(broker.PlaceFirst, "f", nil)})[0],
			"SetSwitch":   f.SetSwitch(t.Context(), broker.SwitchDisabled, true),
			"Put":         f.Records().Put(t.Context(), ending(reached.Name, "b")),
			"Delete":      f.Records().Delete(t.Context(), ending(reached.Name, "a").Key),
		} {
			if !denied(err) {
				t.Errorf("%s of another queue: %v", action, err)
			}
		}
		equal(t, "the records of every queue that it may read", f.endings(broker.EveryQueue), nil)
		equal(t, "disabled", other.disabled(), false)
	}

	// What no command does is refused too.
	api, first := jetstream.DefaultAPIPrefix, own.streams[roleLine].name
	conn, err := nats.Connect(limited.URL, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	must(t, err)
	defer conn.Close()
	for _, subject := range []string{
		api + "STREAM.CREATE." + first, api + "STREAM.UPDATE." + first, api + "STREAM.RESTORE." + first,
		api + "STREAM.MSG.GET." + their.Stream, api + "STREAM.PURGE." + own.auditStream().name, api + "STREAM.MSG.GET." + own.records.bucket.name,
		own.records.bucket.root + "switch.x", own.prefix + ".records.switch.x", own.prefix + ".changes." + separate.their.Name + ".switch.x",
		inBucket.streams[roleLine].root + leafFirst, separate.link.inboxes + "x", own.inboxes(inboxShared) + "x", "_INBOX.x",
	} {
		must(t, errors.Join(conn.Publish(subject, nil), conn.Flush()))
		mustSay(t, conn.LastError(), fmt.Sprintf("Publish to %q", subject))
	}
	for _, subject := range []string{"_INBOX.>", separate.link.inboxes + ">", own.inboxes(inboxBucket) + ">", own.records.bucket.changes, separate.state.changes} {
		_, err := conn.SubscribeSync(subject)
		must(t, errors.Join(err, conn.Flush()))
		mustSay(t, conn.LastError(), fmt.Sprintf("Subscription to %q", subject))
	}
}

func TestARecordOfAnotherQueueInAStateStreamCountsForNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, newQueueOn(t), config.Storage{})
	f.provision()
	changes, stray, genuine := f.watch(), ending("OTHER.queue", "a"), ending(f.their.Name, "a")
	_, err := f.state.writeEntry(t.Context(), envelope.Entry{Record: stray})
	must(t, errors.Join(err, f.Records().Put(t.Context(), genuine)))
	equal(t, "the first change", received(t, changes).Key, genuine.Key)
	equal(t, "records", f.endings(broker.EveryQueue), []broker.Record{genuine})
}

func TestProvisioningMovesAQueuesRecordsOutOfTheBucket(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	neighbour, console := prepared(t, f.their.Sibling(t), config.Storage{}), newFixture(t, f.their, config.Storage{})
	ours, theirs := ending(f.their.Name, "a"), ending(neighbour.their.Name, "a")
	must(t, errors.Join(f.SetSwitch(t.Context(), broker.SwitchDisabled, true), f.Records().Put(t.Context(), ours), f.Records().Put(t.Context(), theirs)))
	equal(t, "disabled", console.disabled(), true)

	mustSay(t, f.Provision(t.Context(), func() error { return broker.ErrInUse }), "in use")
	f.provision()
	must(t, f.Provision(t.Context(), func() error { return broker.ErrInUse }))

	equal(t, "disabled, for a process that knew the bucket", console.disabled(), true)
	equal(t, "its records", console.endings(f.their.Name), []broker.Record{ours})
	equal(t, "all records", len(neighbour.endings(broker.EveryQueue)), 2)
	must(t, console.SetSwitch(t.Context(), broker.SwitchDisabled, false))
	equal(t, "disabled", f.disabled(), false)

	left, err := f.records.bucket.read(t.Context(), ours.Key)
	must(t, err)
	equal(t, "what is left in the bucket", left, nil)
	post, err := f.records.bucket.read(t.Context(), f.switchKey(broker.SwitchDisabled))
	must(t, err)
	equal(t, "the signpost", string(post), fmt.Sprintf(`{"version":2,"moved_to":%q}`, f.state.name))

	// After it is retired, the queue starts afresh in the bucket.
	_, err = f.Retire(t.Context())
	must(t, errors.Join(err, console.SetSwitch(t.Context(), broker.SwitchDisabled, true)))
	equal(t, "disabled", newFixture(t, f.their, config.Storage{}).disabled(), true)
}

// These are the permissions that the first release printed for one queue.
func TestALoginFromBeforeStateStreamsKeepsWorking(t *testing.T) {
	t.Parallel()
	admin := newFixture(t, testbroker.StartNATS(t).NewQueue(t), config.Storage{})
	user := admin.user
	publish := []string{
		"_INBOX.>", admin.prefix + ".>", admin.records.bucket.root + ">", "$JS.ACK.>", "$JS.API.STREAM.INFO." + user.stream,
		"$JS.API.STREAM.MSG.GET." + user.stream, "$JS.API.CONSUMER.INFO." + user.String(), "$JS.API.CONSUMER.MSG.NEXT." + user.String(),
	}
	for _, s := range append(admin.allStreams()[:len(roles)], admin.records.bucket.ownStream, admin.auditStream()) {
		publish = append(publish, "$JS.API.STREAM.*."+s.name, "$JS.API.STREAM.MSG.*."+s.name, "$JS.API.CONSUMER.*."+s.name+".>", "$JS.API.CONSUMER.MSG.NEXT."+s.name+".*")
	}
	subscribe := []string{"_INBOX.>", admin.prefix + ".events.*", admin.prefix + ".records.>", admin.prefix + ".replicas"}
	newFixture(t, allowedOnly(t, admin.their, map[string][]string{"publish": publish, "subscribe": subscribe}), config.Storage{}).useEverything()
}
