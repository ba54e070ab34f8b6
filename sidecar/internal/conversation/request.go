package conversation

import (
	"encoding/json"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
)

// Action is what a [Request] asks for. The values are a stored format.
type Action string

// The actions. Each is safe to carry out twice.
const (
	// List asks for a [Listing], as the record of [Request.Answer].
	List Action = "list"
	// Retry has the head offered now, if it still has the request's position.
	Retry Action = "retry"
	// Skip dead-letters the head, if it still has the request's position, and lets the conversation go on.
	Skip Action = "skip"
	// Reopen has [Redrive] run. Until that is done, none of the conversation's messages is offered or dead-lettered.
	Reopen Action = "reopen"
	// SecondTry is Reopen, for a conversation that a reject has ended in an outage.
	SecondTry Action = "second-try"
	// Yield asks the owner to leave the queue to another replica.
	Yield Action = "yield"
)

// answerKept is how long an answer, or a request that only wants one, stays on the broker.
const answerKept = time.Minute

// Request is something that only the owner of an ordered queue can do. It stays on the broker until an owner
// has done it, and then deletes it. Its JSON form is the stored value of its record.
type Request struct {
	Queue        string `json:"-"`
	Name         string `json:"-"` // which no other request has
	Action       Action `json:"action"`
	Conversation string `json:"conversation,omitzero"`
	Position     int64  `json:"position,omitzero"`
	Actor        string `json:"actor"`
}

// Key is that of the request's record.
func (r Request) Key() broker.Key {
	return broker.Key{Kind: broker.KindRequest, Queue: r.Queue, Item: r.Name}
}

// Record returns the record that makes the request.
func (r Request) Record(now time.Time) broker.Record {
	value, _ := json.Marshal(r) // it holds only text and a number
	record := broker.Record{Key: r.Key(), Value: value}
	if r.Action == List || r.Action == Yield {
		record.Expires = now.Add(answerKept).UTC()
	}
	return record
}

// Answer returns the record that answers the request. Whoever asked deletes it.
func (r Request) Answer(l Listing, now time.Time) broker.Record {
	const largest = 400 << 10
	value, _ := json.Marshal(l) // it holds only text, numbers and recent times
	for len(value) > largest {
		l.Conversations = l.Conversations[:len(l.Conversations)/2]
		value, _ = json.Marshal(l)
	}
	return broker.Record{Key: broker.Key{Kind: broker.KindAnswer, Queue: r.Queue, Item: r.Name}, Value: value, Expires: now.Add(answerKept).UTC()}
}

// RequestOf decodes a record of KindRequest.
func RequestOf(record broker.Record) (r Request, ok bool) {
	ok = json.Unmarshal(record.Value, &r) == nil
	r.Queue, r.Name = record.Queue, record.Item
	return r, ok
}
