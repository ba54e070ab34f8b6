package conformance

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
)

var recordTests = topic{
	"TheLastWriteWins":           theLastWriteWins,
	"AnyTextIsAKey":              anyTextIsAKey,
	"ExpiredRecordsAreNotListed": expiredRecordsAreNotListed,
	"ReplicasWriteAtOnce":        replicasWriteAtOnce,
	"WatchersHearOfEachChange":   watchersHearOfEachChange,
	"WatchersFollowATally":       watchersFollowATally,
	"SwitchesLast":               switchesLast,
}

func record(kind broker.Kind, item string, value int) broker.Record {
	return broker.Record{Key: broker.Key{Kind: kind, Queue: "orders", Item: item}, Value: json.RawMessage(strconv.Itoa(value))}
}

func (r *replica) put(records ...broker.Record) {
	r.w.Helper()
	for _, record := range records {
		r.w.must(r.Records().Put(r.w.ctx(), record))
	}
}

func (r *replica) list(kinds ...broker.Kind) []broker.Record {
	r.w.Helper()
	records, err := r.Records().List(r.w.ctx(), broker.EveryQueue, kinds...)
	r.w.must(err)
	return sorted(records...)
}

func sorted(records ...broker.Record) []broker.Record {
	return slices.SortedFunc(slices.Values(records), func(a, b broker.Record) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Item, b.Item))
	})
}

func (r *replica) isOn(s broker.Switch) bool {
	r.w.Helper()
	on, err := r.Switch(r.w.ctx(), s)
	r.w.must(err)
	return on
}

// watch returns once the replica listens. Its result waits for a key, and forgets those before it.
func (r *replica) watch() (await func(broker.Key)) {
	r.w.Helper()
	var mu sync.Mutex
	var heard []broker.Key
	r.Records().Watch(func(c broker.Change) {
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, c.Key)
	})
	await = func(key broker.Key) {
		r.w.Helper()
		r.w.eventually("the watcher to hear of {"+string(key.Kind)+" "+key.Item+"}", func() bool {
			mu.Lock()
			defer mu.Unlock()
			at := slices.Index(heard, key)
			heard = heard[at+1:]
			return at >= 0
		})
	}
	await(broker.Key{})
	return await
}

// own is a record of the user's queue, which is one that a watcher has prepared.
func (w *world) own(kind broker.Kind, item string) broker.Record {
	r := record(kind, item, 1)
	r.Queue = w.user.Name
	return r
}

func theLastWriteWins(w *world) {
	one, two := w.connect(), w.connect()
	a, b, other := record(broker.KindQueue, "a", 2), record(broker.KindQueue, "b", 1), record(broker.KindDisabled, "a", 3)
	one.put(record(broker.KindQueue, "a", 1), b, other)
	two.put(a)
	equal(w, "one kind", one.list(broker.KindQueue), sorted(a, b))
	equal(w, "two kinds", two.list(broker.KindQueue, broker.KindDisabled), sorted(a, b, other))
	equal(w, "an unused kind", two.list(broker.KindEnabled), nil)

	w.must(two.Records().Delete(w.ctx(), a.Key))
	w.must(two.Records().Delete(w.ctx(), a.Key))
	equal(w, "after a delete", one.list(broker.KindQueue, broker.KindDisabled), sorted(b, other))

	one.put(a)
	one.close()
	two.close()
	equal(w, "in a later process", w.connect().list(broker.KindQueue), sorted(a, b))
}

func anyTextIsAKey(w *world) {
	r := w.connect()
	var records []broker.Record
	for i, key := range [][2]string{
		{"", ""},
		{"a.b", "c"},
		{"a", "b.c"},
		{"ab", "c"},
		{"a", "bc"},
		{"A", "bc"},
		{"*", ">"},
		{"a b\r\n", "\x00é"},
		{"q", strings.Repeat("long", 500)},
	} {
		next := record(broker.KindQueue, key[1], i)
		next.Queue = key[0]
		records = append(records, next)
	}
	r.put(records...)
	equal(w, "records", r.list(broker.KindQueue), sorted(records...))
}

func expiredRecordsAreNotListed(w *world) {
	r := w.connect()
	soon, later := record(broker.KindQueue, "soon", 2), record(broker.KindQueue, "later", 1)
	soon.Expires, later.Expires = time.Now().Add(glance), time.Now().Add(time.Hour)
	// The write that it replaced must not come back.
	r.put(record(broker.KindQueue, "soon", 1), soon, later)
	time.Sleep(time.Until(soon.Expires) + time.Millisecond)
	equal(w, "records", r.list(broker.KindQueue), sorted(later))
	equal(w, "records, listed again", r.list(broker.KindQueue), sorted(later))
}

func replicasWriteAtOnce(w *world) {
	const rounds = 6
	var want []broker.Record
	var group errgroup.Group
	for _, name := range []string{"a", "b", "c"} {
		records := w.connect().Records()
		want = append(want, record(broker.KindQueue, name, rounds))
		group.Go(func() error {
			for n := 1; n <= rounds; n++ {
				if err := records.Put(w.ctx(), record(broker.KindQueue, name, n)); err != nil {
					return err
				}
				listed, err := records.List(w.ctx(), broker.EveryQueue, broker.KindQueue)
				if err != nil {
					return err
				}
				if !slices.ContainsFunc(listed, func(r broker.Record) bool { return r.Item == name && string(r.Value) == strconv.Itoa(n) }) {
					w.Errorf("%s does not see its write %d in %v", name, n, listed)
				}
			}
			return nil
		})
	}
	w.must(group.Wait())
	equal(w, "records", w.connect().list(broker.KindQueue), want)
}

func watchersHearOfEachChange(w *world) {
	watcher, writer := w.start(), w.connect()
	await := watcher.watch()
	a, b := w.own(broker.KindDisabled, "a"), w.own(broker.KindDisabled, "b")

	writer.put(a)
	await(a.Key)
	equal(w, "what the watcher finds", watcher.list(a.Kind), sorted(a))
	watcher.put(b)
	await(b.Key)
	w.must(writer.Records().Delete(w.ctx(), a.Key))
	await(a.Key)
	equal(w, "what the watcher finds", watcher.list(a.Kind), sorted(b))

	for _, on := range []bool{true, false} {
		w.must(writer.SetSwitch(w.ctx(), broker.SwitchDisabled, on))
		await(broker.Key{Kind: broker.KindSwitch, Queue: w.user.Name, Item: string(broker.SwitchDisabled)})
		equal(w, "the switch that the watcher finds", watcher.isOn(broker.SwitchDisabled), on)
	}
}

// tally is a write of a guard's tally.
func (w *world) tally(value int) broker.Record {
	r := w.own(broker.KindTally, "guard")
	r.Value, r.Expires = json.RawMessage(strconv.Itoa(value)), time.Now().Add(time.Hour).UTC()
	return r
}

// watchersFollowATally writes as fast as the broker allows. A watcher may miss some, but must not wait for the last.
func watchersFollowATally(w *world) {
	const writes = 250
	watcher, writer := w.start(), w.start()
	var mu sync.Mutex
	var listening bool
	var heard []broker.Record
	watcher.Records().Watch(func(c broker.Change) {
		mu.Lock()
		defer mu.Unlock()
		if listening = true; c.Kind == broker.KindTally {
			heard = append(heard, c.Record)
		}
	})
	await := func(what string, done func() bool) {
		w.eventually(what, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return done()
		})
	}
	await("the watcher to listen", func() bool { return listening })
	var last broker.Record
	for n := range writes {
		last = w.tally(n)
		writer.put(last)
	}
	await("the last tally", func() bool { return len(heard) > 0 && string(heard[len(heard)-1].Value) == string(last.Value) })
	mu.Lock()
	all := slices.Clone(heard)
	mu.Unlock()
	equal(w, "the last that was heard", all[len(all)-1], last)
	equal(w, "earlier ones were heard", len(all) > 1, true)
	equal(w, "they came in order", slices.IsSortedFunc(all, func(a, b broker.Record) int { return a.Expires.Compare(b.Expires) }), true)
	listed, err := w.connect().Records().List(w.ctx(), w.user.Name, broker.KindTally)
	w.must(err)
	equal(w, "tallies", listed, []broker.Record{last})
}

func switchesLast(w *world) {
	// They need neither Prepare nor the queue.
	w.user.Delete(w)
	setter, reader := w.connect(), w.connect()
	for _, on := range []bool{false, true, true, false, true} {
		w.must(setter.SetSwitch(w.ctx(), broker.SwitchHandlingOff, on))
		equal(w, "the switch", reader.isOn(broker.SwitchHandlingOff), on)
	}
	setter.close()
	w.user.Create(w)
	later := w.start()
	equal(w, "the switch, in a later process", later.isOn(broker.SwitchHandlingOff), true)
	equal(w, "the other switch", later.isOn(broker.SwitchDisabled), false)
}
