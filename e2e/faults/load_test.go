package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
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
	reached  int                    // the highest number that an app has seen
	served   history.Time           // when the latest confirmed message was sent
	retried  [podCount]history.Time // when the latest message was sent that the pod failed, and that then succeeded
	awaited  bool                   // a resume is being timed
	dropping [podCount]bool         // the pod's policy drops
	mended   int                    // mendable messages below this number succeed
	killers  int                    // still to send
	holder   *holder
	latest   int // the pod that had the latest offer
}

// holder has an app keep one message until it is offered again.
type holder struct {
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

// pickConversation gives a quarter of the messages to 8 keys of 64, so that many wait behind a failure. A few have no key.
func pickConversation(random *rand.Rand) string {
	switch n := random.IntN(100); {
	case n < 2:
		return ""
	case n < 27:
		return fmt.Sprint("account-", random.IntN(8))
	default:
		return fmt.Sprint("account-", 8+random.IntN(56))
	}
}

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
	for i := range size {
		class := pickClass(random)
		// A pod may get little but the head of a batch, and must not wait for chance to show that it retries.
		if l.awaited && size == batchSize && i < podCount {
			class = history.Flaky
		}
		if l.killers > 0 {
			class, l.killers = history.Killer, l.killers-1
		}
		m := history.Message{Class: class, Sent: l.now()}
		if l.keyed {
			m.Conversation = pickConversation(random)
		}
		// A redrive by class would break its conversation's order on purpose.
		if l.keyed && class == history.Mendable {
			m.Class = history.Poison
		}
		id, headers := messageID(m.Class, first+i), map[string]string{classHeader: string(m.Class)}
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
	case m.Class == history.Bad && offered.Last && l.dropping[pod]:
		outcome = history.Dropped
	case m.Class == history.Bad, m.Class == history.Flaky && offered.Cycle == 0:
		outcome = history.Failed
	case m.Class == history.Poison, m.Class == history.Mendable && n >= l.mended:
		outcome = history.Rejected
	default:
		outcome = history.Succeeded
	}
	m.Offers = append(m.Offers, history.Offer{
		At: l.now(), Pod: pod, Attempt: offered.Attempt, Cycle: offered.Cycle, Outcome: outcome,
		Damaged: damaged || offered.Headers[classHeader] != string(m.Class) || offered.Headers[keyHeader] != m.Conversation,
	})
	l.reached, l.latest = max(l.reached, n), pod
	if m.Class == history.Flaky && outcome == history.Succeeded && len(m.Offers) > 1 {
		failedBy := m.Offers[len(m.Offers)-2].Pod
		l.retried[failedBy] = max(l.retried[failedBy], m.Sent)
	}
	switch h := l.holder; {
	case h == nil:
	case h.number < 0 && m.Class == history.Good:
		h.number, h.offer, held = n, len(m.Offers)-1, h.released
	case h.number == n:
		l.release()
	}
	return outcome, held
}

// release lets the app answer for the message that it keeps, if it still does. The caller has the mutex.
func (l *load) release() {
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

// notePauses puts those of one sidecar's log into the history. The caller has the mutex.
func (l *load) notePauses(log string) {
	l.notePausesOf("queue", log)
	l.notePausesOf("group", log) // All messages have one subject, so there is only one.
}

func (l *load) notePausesOf(what, log string) {
	paused := false
	for line := range strings.Lines(log) {
		var entry struct {
			TS  time.Time
			Msg string
		}
		if json.Unmarshal([]byte(line), &entry) != nil {
			continue // cut short by a kill
		}
		at := entry.TS.Sub(l.began)
		if paused {
			l.history.Pauses[len(l.history.Pauses)-1].To = at
			paused = entry.Msg != what+" resumed" && entry.Msg != what+" enabled"
		} else if paused = strings.HasPrefix(entry.Msg, what+" paused"); paused {
			l.history.Pauses = append(l.history.Pauses, history.Span{From: at, To: at})
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
