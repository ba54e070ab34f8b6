package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	classHeader = "class"
	keyHeader   = "account"
	groupHeader = "tenant"
	groupCount  = 4
	batchSize   = 50
	// The producer stays at most backlog ahead of the apps, so that the time to resume is not
	// that of working one off. Beyond it, it sends a few all the same: those ahead may be gone.
	backlog = 200
	trickle = 4
	// slowAnswer is a wait, of the producer for the broker or of a timer, that counts as a stall.
	slowAnswer = 500 * time.Millisecond
)

// load is the producer and the apps. They write the history.
type load struct {
	began time.Time
	keyed bool // messages are in conversations

	mu       sync.Mutex
	history  history.History
	reached  int                     // the highest number that an app has seen
	answered int                     // the broker has answered for the messages below this number
	held     bool                    // the producer sends nothing
	served   history.Time            // when the latest confirmed message was sent
	retried  [podCount]history.Time  // when the latest message was sent that the pod failed, and that then succeeded
	worked   map[string]history.Time // by group, when the latest message was sent that has succeeded
	awaited  int                     // how many resumes are being timed
	dropping [podCount]bool          // the pod's policy drops
	mended   int                     // mendable messages below this number succeed
	wanted   []*wanted               // still to send
	outage   *outage
	holder   *holder
	latest   int // the pod that had the latest offer
}

// wanted is a message that a fault has asked for.
type wanted struct {
	class  history.Class
	number int // or -1, until it is sent
}

// outage has the apps fail all messages of a group, or of all groups.
type outage struct {
	group string
	// It begins with the first new message. One that began between two batches could spend a
	// waiting retry's short schedule before any other message had failed, which nobody could tell from poison.
	from   int
	failed map[int]bool // by number
}

// strikes reports whether the outage fails this offer.
func (o *outage) strikes(n int, m *history.Message) bool {
	if o == nil || o.group != "" && o.group != m.Group || len(o.failed) == 0 && n < o.from {
		return false
	}
	o.failed[n] = true
	return true
}

// holder has an app keep one message until it is offered again.
type holder struct {
	from     int // an earlier message may come from one of antidote's queues, which the timeout's policy leaves out
	number   int // or -1, until one is picked
	offer    int // which of its offers
	released chan struct{}
}

func (l *load) now() history.Time { return time.Since(l.began) }

// read looks at the load's state, or changes it.
func read[T any](l *load, look func() T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return look()
}

func (l *load) change(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func pickClass(random *rand.Rand) history.Class {
	switch n := random.IntN(1000); {
	case n < 35:
		return history.Flaky
	case n < 38:
		return history.Bad
	case n < 41:
		return history.Poison
	case n < 43:
		return history.Mendable
	default:
		return history.Good
	}
}

// pickAccount gives a quarter of the messages to 8 accounts of 64, so that many wait behind a failure in an ordered queue.
func pickAccount(random *rand.Rand) int {
	if random.IntN(4) == 0 {
		return random.IntN(8)
	}
	return 8 + random.IntN(56)
}

func groupOf(account int) string { return fmt.Sprint("tenant-", account%groupCount) }

func messageID(class history.Class, number int) string { return fmt.Sprintf("%s-%d", class, number) }

func body(id string) []byte {
	return fmt.Appendf(nil, `{"order":%q,"card":%q,"lines":%q}`, id, rig.BodySecret, strings.Repeat(id, 8))
}

// find returns the number of the message with that id. The caller has the mutex.
func (l *load) find(id string) int {
	_, digits, _ := strings.Cut(id, "-")
	n, err := strconv.Atoi(digits)
	if err != nil || n >= len(l.history.Messages) || id != messageID(l.history.Messages[n].Class, n) {
		panic(fmt.Sprintf("no message %q was sent", id))
	}
	return n
}

// produce sends at most rate messages a second until ctx ends. It never sends one twice.
func (l *load) produce(ctx context.Context, s site, random *rand.Rand, rate int) {
	pace := time.NewTicker(batchSize * time.Second / time.Duration(rate))
	defer pace.Stop()
	var p publisher
	var failingSince history.Time
	for ; ctx.Err() == nil; <-pace.C {
		asked := l.now()
		if failingSince == 0 {
			failingSince = asked
		}
		if p == nil {
			var err error
			if p, err = s.connect(); err != nil {
				continue
			}
		}
		first, batch := l.nextBatch(random)
		patient, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		confirmed := p.publish(patient, batch)
		cancel()
		l.noteConfirms(first, confirmed)
		if slices.Contains(confirmed, false) {
			p.close()
			p = nil
		} else {
			l.noteWait(failingSince)
			failingSince = 0
		}
	}
	if p != nil {
		p.close()
	}
}

func (l *load) nextBatch(random *rand.Rand) (first int, batch []testbroker.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first = len(l.history.Messages)
	size := min(max(backlog-l.ahead(), trickle), batchSize)
	if l.held {
		size = 0
	}
	for i := range size {
		class := pickClass(random)
		// A pod may get little but the head of a batch, and must not wait for chance to show that it retries.
		if l.awaited > 0 && size == batchSize && i < podCount {
			class = history.Flaky
		}
		if len(l.wanted) > 0 {
			class, l.wanted[0].number, l.wanted = l.wanted[0].class, first+i, l.wanted[1:]
		}
		account := pickAccount(random)
		m := history.Message{Class: class, Sent: l.now(), Group: groupOf(account)}
		if l.keyed && random.IntN(50) > 0 { // A few have no key.
			m.Conversation = fmt.Sprint("account-", account)
		}
		// A redrive by class would break its conversation's order on purpose.
		if l.keyed && class == history.Mendable {
			m.Class = history.Poison
		}
		id, headers := messageID(m.Class, first+i), map[string]string{classHeader: string(m.Class), groupHeader: m.Group}
		if m.Conversation != "" {
			headers[keyHeader] = m.Conversation
		}
		batch = append(batch, testbroker.Message{ID: id, Body: body(id), Headers: headers})
		l.history.Messages = append(l.history.Messages, m)
	}
	return first, batch
}

// ahead returns how far the producer is ahead of the apps. In an ordered queue later messages pass those that
// are blocked, so the recent ones are counted. The caller has the mutex.
func (l *load) ahead() int {
	sent, waiting := l.history.Messages, 0
	if l.keyed {
		for _, m := range sent[max(len(sent)-10*backlog, 0):] {
			if m.Confirmed && len(m.Offers) == 0 {
				waiting++
			}
		}
	}
	return max(len(sent)-l.reached, waiting)
}

func (l *load) noteConfirms(first int, confirmed []bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered = first + len(confirmed)
	for i, ok := range confirmed {
		if m := &l.history.Messages[first+i]; ok {
			m.Confirmed, l.served = true, m.Sent
		}
	}
}

func (l *load) noteWait(since history.Time) {
	if now := l.now(); now-since > slowAnswer {
		l.change(func() { l.history.Stalls = append(l.history.Stalls, history.Span{From: since, To: now}) })
	}
}

// watchClock notes the times when this process was not run.
func (l *load) watchClock(ctx context.Context) {
	for ctx.Err() == nil {
		before := l.now()
		sleep(ctx, 50*time.Millisecond)
		l.noteWait(before)
	}
}

// app is that of one pod.
func (l *load) app(ctx context.Context, pod int) rig.Handler {
	return func(offered rig.Message) rig.Reply {
		outcome, held := l.offer(pod, offered)
		if held != nil {
			select {
			case <-held:
			case <-ctx.Done():
			}
		}
		switch outcome {
		case history.Succeeded:
			return rig.Succeed
		case history.Rejected:
			return rig.Reject
		case history.Crashed:
			return rig.Reply{Outcome: rig.Crash}
		default:
			return rig.Fail
		}
	}
}

func (l *load) offer(pod int, offered rig.Message) (outcome history.Outcome, held <-chan struct{}) {
	damaged := !bytes.Equal(offered.Body, body(offered.ID))
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.find(offered.ID)
	m := &l.history.Messages[n]
	switch {
	case m.Class == history.Killer:
		outcome = history.Crashed
	case l.outage.strikes(n, m), m.Class == history.Bad, m.Class == history.Flaky && offered.Cycle == 0:
		outcome = history.Failed
	case m.Class == history.Poison, m.Class == history.Mendable && n >= l.mended:
		outcome = history.Rejected
	default:
		outcome = history.Succeeded
	}
	m.Offers = append(m.Offers, history.Offer{
		At: l.now(), Pod: pod, Attempt: offered.Attempt, Cycle: offered.Cycle, Outcome: outcome, Dropping: l.dropping[pod],
		Damaged: damaged || offered.Headers[classHeader] != string(m.Class) || offered.Headers[keyHeader] != m.Conversation,
	})
	l.reached, l.latest = max(l.reached, n), pod
	if outcome == history.Succeeded {
		l.worked[m.Group] = max(l.worked[m.Group], m.Sent)
	}
	if m.Class == history.Flaky && outcome == history.Succeeded && len(m.Offers) > 1 {
		failedBy := m.Offers[len(m.Offers)-2].Pod
		l.retried[failedBy] = max(l.retried[failedBy], m.Sent)
	}
	switch h := l.holder; {
	case h == nil:
	case h.number < 0 && n >= h.from && m.Class == history.Good:
		h.number, h.offer, held = n, len(m.Offers)-1, h.released
	case h.number == n:
		l.letGo()
	}
	return outcome, held
}

// letGo lets the app answer for the message that it keeps, if it still does. The caller has the mutex.
func (l *load) letGo() {
	h := l.holder
	if h == nil {
		return
	}
	if h.number >= 0 {
		offer := &l.history.Messages[h.number].Offers[h.offer]
		offer.Held = l.now() - offer.At
	}
	close(h.released)
	l.holder = nil
}

// noteLetters puts an export into the history, in place of the one before. The caller has the mutex.
func (l *load) noteLetters(letters []rig.DeadLetter) {
	for n := range l.history.Messages {
		l.history.Messages[n].Letters = nil
	}
	for _, letter := range letters {
		m := &l.history.Messages[l.find(letter.MessageID)]
		m.Letters = append(m.Letters, history.Letter{
			At: letter.DeadAt.Sub(l.began), Reason: letter.Reason,
			Damaged: !bytes.Equal(letter.Body, body(letter.MessageID)) || letter.Headers[classHeader] != string(m.Class),
		})
	}
}

// noteEvent is the sidecars' webhook. It passes no broker and no proxy, so no fault but a kill loses an event.
func (l *load) noteEvent(w http.ResponseWriter, request *http.Request) {
	var event rig.Event
	if err := json.NewDecoder(request.Body).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if dropped := event.Type == "message_dropped"; dropped || event.Type == "message_dead_lettered" {
		l.change(func() {
			m := &l.history.Messages[l.find(event.MessageID)]
			if m.Announced = l.now(); dropped {
				m.Drops = append(m.Drops, event.Time.Sub(l.began))
			}
		})
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
