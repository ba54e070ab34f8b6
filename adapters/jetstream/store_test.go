package jetstream

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const smallPayload = 4096

func withSmallPayloads(t *testing.T) *fixture {
	t.Helper()
	return prepared(t, testbroker.StartNATS(t, "max_payload: "+strconv.Itoa(smallPayload)).NewQueue(t), config.Storage{})
}

func noise(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return body
}

func TestCopiesOfAnySizeComeBackWholeAndLeaveNoParts(t *testing.T) {
	t.Parallel()
	f := withSmallPayloads(t)
	conn, err := f.link.current(t.Context())
	must(t, err)
	sealed, err := envelope.Seal(f.their.Name, copyTo(broker.PlaceRetry, "r0", nil))
	must(t, err)
	part := conn.partSize(f.streams[roleRetry])
	fits := part - len(sealed)

	ready, line := f.read(broker.LaneReady, 1), f.read(broker.LaneFirst, 1)
	sizes := []int{fits - 1, fits, fits + 1, fits + 2, fits + part, fits + part + 1, smallPayload, 20 * smallPayload}
	for i, size := range sizes {
		n, body := strconv.Itoa(i), noise(size)
		f.keep(copyTo(broker.PlaceFirst, "f"+n, body), copyTo(broker.PlaceRetry, "r"+n, body), copyTo(broker.PlaceDead, "d"+n, body))
		first, retried := line.next(), ready.next()
		for _, m := range []*broker.Message{first.Message(), retried.Message(), f.letters()[i].Message} {
			equal(t, "whole at size "+strconv.Itoa(size), bytes.Equal(m.Body, body), true)
		}
		first.Ack()
		retried.Reject()
	}
	f.awaitCounts(broker.Counts{Dead: len(sizes)})
	testbroker.Eventually(t, "the parts to be removed", func() bool {
		return f.info(f.streams[roleLine].name).State.Msgs+f.info(f.streams[roleRetry].name).State.Msgs == 0
	})
}

func TestACopyThatIsStoredAgainArrivesOnce(t *testing.T) {
	t.Parallel()
	f := withSmallPayloads(t)
	var copies []broker.Copy
	for _, p := range onePlacePerStream {
		copies = append(copies, copyTo(p, string(p), nil), copyTo(p, string(p)+"large", noise(3*smallPayload)))
	}
	f.keep(copies...)
	f.keep(copies...)
	f.awaitCounts(broker.Counts{Waiting: 2, Retrying: 2, Dead: 2})
}

func TestWhatCannotBeDecodedStaysAndBlocksNothing(t *testing.T) {
	t.Parallel()
	f := withSmallPayloads(t)
	for i, payload := range []string{`{"version":2}`, "junk"} {
		f.plant(roleLine, leafFirst, []byte(payload))
		f.plant(roleRetry, waitLeaf(time.Millisecond), []byte(payload))
		f.plant(roleDead, leafLetter+".bad"+strconv.Itoa(i), []byte(payload))
	}
	f.keep(copyTo(broker.PlaceDead, "torn", noise(2*smallPayload)))
	dead, err := f.js.Stream(t.Context(), f.streams[roleDead].name)
	must(t, err)
	must(t, dead.DeleteMsg(t.Context(), 3))
	good := []byte("good")
	f.keep(copyTo(broker.PlaceFirst, "f", good), copyTo(broker.PlaceRetry, "r", good), copyTo(broker.PlaceDead, "d", good))

	for _, l := range []broker.Lane{broker.LaneFirst, broker.LaneReady} {
		d := f.read(l, 1).next()
		equal(t, "body", d.Message().Body, good)
		d.Ack()
	}
	f.awaitCounts(broker.Counts{Waiting: 4, Dead: 4})
	letters := f.letters()
	for i, want := range []broker.DeadLetter{
		{ID: "bad0", Err: broker.ErrNewer}, {ID: "bad1", Err: envelope.ErrMalformed}, {ID: "torn", Err: envelope.ErrMalformed}, {ID: "d"},
	} {
		if got := letters[i]; got.ID != want.ID || !errors.Is(got.Err, want.Err) {
			t.Errorf("letter %d is %q with the error %v, want %q with %v", i, got.ID, got.Err, want.ID, want.Err)
		}
	}
}

func TestDueRetriesLeaveRoomForMessagesThatAreGivenBack(t *testing.T) {
	t.Parallel()
	const limit, retries = 64 << 10, 40
	f := prepared(t, newQueueOn(t), config.Storage{MaxBytes: limit})
	for i := range retries {
		f.keep(copyTo(broker.PlaceRetry, strconv.Itoa(i), noise(1024)))
	}
	ready := f.read(broker.LaneReady, 0)
	testbroker.Eventually(t, "retries to fill their half", func() bool { return f.info(f.streams[roleLine].name).State.Bytes >= limit/2 })
	f.keep(copyTo(broker.PlaceFirst, "f", noise(limit/3)))

	ready.SetWindow(4)
	for range retries {
		ready.next().Ack()
	}
	f.awaitCounts(broker.Counts{Waiting: 1})
}

func TestRecordsAreABucketThatKeepsNothingExpired(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	bucket, err := f.js.KeyValue(t.Context(), f.prefix+"_records")
	must(t, err)
	const newer = `{"version":2}`
	_, err = bucket.PutString(t.Context(), "queue.newer", newer)
	must(t, err)

	must(t, f.Records().Put(t.Context(), broker.Record{Key: broker.Key{Kind: broker.KindQueue}, Expires: noon.AddDate(-20, 0, 0)}))
	listed, err := f.Records().List(t.Context(), broker.EveryQueue, broker.KindQueue)
	must(t, err)
	equal(t, "records", listed, nil)
	keys, err := bucket.Keys(t.Context())
	must(t, err)
	equal(t, "keys", keys, []string{"queue.newer"})
}

func TestARecordOfANewerVersionIsNotReplaced(t *testing.T) {
	t.Parallel()
	f := prepared(t, newQueueOn(t), config.Storage{})
	const newer = `{"version":2}`
	key := f.switchKey(broker.SwitchDisabled)
	_, err := f.js.Publish(t.Context(), f.records.bucket.root+leafOf(key), []byte(newer))
	must(t, err)

	_, err = f.Switch(t.Context(), broker.SwitchDisabled)
	mustSay(t, err, "newer version")
	mustSay(t, f.SetSwitch(t.Context(), broker.SwitchDisabled, false), "newer version")
	mustSay(t, f.Records().Delete(t.Context(), key), "newer version")
	bucket, err := f.js.Stream(t.Context(), f.records.bucket.name)
	must(t, err)
	kept, err := bucket.GetLastMsgForSubject(t.Context(), f.records.bucket.root+leafOf(key))
	must(t, err)
	equal(t, "the record", string(kept.Data), newer)
}

func BenchmarkScanOf100000DeadLetters(b *testing.B) {
	const letters, batch = 100_000, 1000
	f := prepared(b, newQueueOn(b), config.Storage{})
	body := noise(1024)
	for n := 0; n < letters; n += batch {
		copies := make([]broker.Copy, batch)
		for i := range copies {
			copies[i] = copyTo(broker.PlaceDead, strconv.Itoa(n+i), body)
		}
		f.keep(copies...)
	}
	for b.Loop() {
		seen := 0
		must(b, f.DeadLetters(b.Context(), func(letter broker.DeadLetter) error {
			seen++
			return letter.Err
		}))
		equal(b, "letters", seen, letters)
	}
}
