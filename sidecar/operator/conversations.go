package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
	"github.com/antidote-mq/antidote/sidecar/internal/redact"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

var errNoConversation = fmt.Errorf("%w: a conversation's id cannot be empty", ErrBadInput)

// Conversation is an ended conversation.
type Conversation struct {
	Queue string `json:"queue"`
	ID    string `json:"id"`
	policy.Ending
	NoticeID string `json:"notice_id"`
	Notified bool   `json:"notified"` // the sender has been sent its notice
	Revision string `json:"revision"` // for [Operator.Having]
}

func shown(t conversation.Table, e conversation.Ended) Conversation {
	return Conversation{Queue: e.Queue, ID: e.ID, Ending: e.Ending, NoticeID: e.NoticeID(), Notified: t.Notified(e), Revision: revisionOfEnd(e, true)}
}

func revisionOfEnd(e conversation.Ended, ended bool) string {
	if !ended {
		return notStopped
	}
	return digest([]byte(e.NoticeID()))[:16]
}

// expectEnd is [Operator.expect] for a conversation's end. One that is open by now is as the caller wants it.
func (o Operator) expectEnd(t conversation.Table, id string) error {
	e, ended := t.Find(id, clock.Now())
	if !ended {
		return nil
	}
	return o.expect(revisionOfEnd(e, true), "%q has been ended meanwhile, by %s with code %d", id, e.Actor, e.Code)
}

// CheckPastedID refuses an id with a space or an unseen character at either end. It was most likely copied
// with that, and would then match no message.
func CheckPastedID(id string) error {
	if strings.TrimFunc(id, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }) != id {
		return fmt.Errorf("%w: the id %+q begins or ends with a space or an unseen character, and an id must match exactly", ErrBadInput, id)
	}
	return nil
}

// Keying is how a queue's conversations are told apart.
type Keying struct {
	state.Conversations
	// Known is false if no replica has said, and the configuration does not either.
	Known bool
}

// KeyingOf goes by the queue's running replicas, as they do the work, and otherwise by the configuration.
func (o Operator) KeyingOf(name string, replicas []state.Replica) Keying {
	told := Keying{Known: len(replicas) > 0}
	for _, r := range replicas {
		if r.Conversations == nil {
			told.Known = false
		} else {
			told.Header, told.Ordered = cmp.Or(told.Header, r.Conversations.Header), told.Ordered || r.Conversations.Ordered
			told.TTLMillis = max(told.TTLMillis, r.Conversations.TTLMillis)
		}
	}
	if told.Known || told.Header != "" {
		return Keying{told.Conversations, true}
	}
	entry, _ := o.Config.Covering(name)
	own := state.Conversations{Header: entry.Policy.ConversationHeader, Ordered: entry.Policy.Ordered}
	return Keying{own, own != state.Conversations{} || len(replicas) == 0 && slices.Contains(o.Configured, name)}
}

// checkEnds refuses to end a conversation that no message of the queue can be in.
func (k Keying) checkEnds(queue, id string) error {
	switch {
	case !k.Known || k.Header != "" || k.Ordered && id == policy.WholeQueue:
		return nil
	case k.Ordered:
		return fmt.Errorf("%w: %s has no conversation_header, so its only conversation is %q", ErrBadInput, queue, policy.WholeQueue)
	default:
		return fmt.Errorf("%w: %s has no conversation_header, so no message is in a conversation, and an end would stop none", ErrBadInput, queue)
	}
}

// complete fills in what a command's own policy, which may be only the defaults, does not say of how long an end lasts.
func (k Keying) complete(own policy.Config) policy.Config {
	if own.Ordered = own.Ordered || k.Ordered; k.TTLMillis > 0 && own.ConversationTTL == policy.Default().ConversationTTL {
		own.ConversationTTL = time.Duration(k.TTLMillis) * time.Millisecond
	}
	return own
}

// mask hides a description that an app wrote. A person, unlike a replica, is named user@host.
func (c *Conversation) mask(m mask) {
	if !strings.Contains(c.Actor, "@") {
		c.Description = m.apart(c.Description)
	}
}

// Conversations returns a queue's ended conversations, oldest first, or only
// the one with that id if it is not "".
func (o Operator) Conversations(ctx context.Context, name, id string) (all []Conversation, err error) {
	err = o.change(ctx, name, func(ctx context.Context, q queue) (*state.Event, error) {
		table, err := conversation.Read(ctx, q.state)
		for _, e := range table.All(clock.Now()) {
			if id == "" || e.ID == policy.ConversationID(id) {
				all = append(all, shown(table, e))
			}
		}
		if err != nil || len(all) == 0 {
			return nil, err
		}
		mask, err := o.maskOf(ctx, name)
		if err != nil {
			all = nil
		}
		for i := range all {
			all[i].mask(mask)
		}
		return nil, err
	})
	return all, err
}

// Ended is the result of [Operator.EndConversation].
type Ended struct {
	Conversation
	Changed bool `json:"changed"` // false: it had ended already, and keeps its first error
	// DeadLettered counts its messages that were taken out of line. It is nil if
	// the configuration has no conversation_header, which leaves them to replicas.
	DeadLettered *int `json:"dead_lettered,omitzero"`
	// Unverified says that it is not known whether the queue has a conversation_header, without which the end stops nothing.
	Unverified bool `json:"unverified,omitzero"`
}

// EndConversation ends a conversation on every replica, and dead-letters its
// messages that are first in line. It is safe to repeat. A conversation keeps its first error, of which
// the sender may have been told, so any other but the default one gives [ErrChanged].
func (o Operator) EndConversation(ctx context.Context, name, id string, fault policy.Fault) (result Ended, err error) {
	if id == "" {
		return result, errNoConversation
	}
	if strings.Contains(id, redact.Mark) {
		return result, fmt.Errorf("%w: that id is masked; unmask the message to see its conversation", ErrBadInput)
	}
	if err := fault.Check(); err != nil {
		return result, fmt.Errorf("%w: %w", ErrBadInput, err)
	}
	// If they cannot be asked, the configuration decides.
	asked, _ := o.askReplicas(ctx, name)
	keying := o.KeyingOf(name, asked.answered[name])
	if err := keying.checkEnds(name, id); err != nil {
		return result, err
	}
	entry, _ := o.Config.Covering(name)
	header, now := entry.Policy.ConversationHeader, clock.Now()
	e := conversation.Ended{Queue: name, ID: policy.ConversationID(id), Ending: keying.complete(entry.Policy).End(fault, o.Actor, now), Cleared: header != ""}
	var found queue
	err = o.change(ctx, name, func(ctx context.Context, q queue) (*state.Event, error) {
		table, err := conversation.Read(ctx, q.state)
		if err != nil {
			return nil, err
		}
		earlier, had := table.Find(e.ID, now)
		if had && earlier.Fault != e.Fault && fault != (policy.Fault{Code: policy.DefaultCode}) {
			return nil, fmt.Errorf("%w: %q was ended already, by %s with code %d, and keeps that error; to give it another, reopen it first",
				ErrChanged, e.ID, earlier.Actor, earlier.Code)
		}
		if had {
			// It is written again, as the replicas may not have heard the first time.
			e.Ending = earlier.Ending
		} else if table.Full(policy.MaxEndedByOperator, now) {
			return nil, fmt.Errorf("%s has %d ended conversations, which is the limit; reopen some, or lower policy.conversation_ttl",
				name, policy.MaxEndedByOperator)
		}
		found, result = q, Ended{Conversation: shown(table, e), Changed: !had, Unverified: !keying.Known}
		if had {
			mask, err := o.maskOf(ctx, name)
			if err != nil {
				return nil, err
			}
			result.mask(mask)
		}
		if err := q.state.Records.Put(ctx, e.Record()); err != nil || had {
			return nil, err
		}
		event := e.Event()
		event.Reason = e.Description
		return &event, nil
	})
	if err != nil || header == "" {
		return result, err
	}
	return result, o.clearLine(ctx, found, header, e, &result)
}

func (o Operator) clearLine(ctx context.Context, q queue, header string, e conversation.Ended, result *Ended) error {
	var events []state.Event
	err := conversation.Clearing{
		Teller:  conversation.Teller{Notifier: conversation.NewNotifier(o.Broker, o.Config), Queue: q.state, Header: header, Log: o.Log},
		Actor:   o.Actor,
		Find:    func(id string) (_ conversation.Ended, ended, told bool) { return e, id == e.ID, result.Notified },
		Told:    func(conversation.Ended) { result.Notified = true },
		Cleared: func(event state.Event) { events = append(events, event) },
	}.Run(ctx)
	result.DeadLettered = new(len(events))
	o.publish(ctx, broker.AuditMessages, events...)
	if err != nil {
		return fmt.Errorf("the conversation has ended, but some of its messages may still be first in line; run this again: %w", err)
	}
	return nil
}

// Reopened is the result of [Operator.ReopenConversation].
type Reopened struct {
	Queue   string `json:"queue"`
	ID      string `json:"id"`
	Changed bool   `json:"changed"` // false: it had not ended
	// Overtaken counts the dead letters of an ordered conversation, which its newer messages now pass.
	Overtaken int `json:"overtaken,omitzero"`
}

// ReopenConversation lets a conversation's messages be offered again. Those
// that are dead letters stay so until they are redriven.
func (o Operator) ReopenConversation(ctx context.Context, name, id string) (Reopened, error) {
	result := Reopened{Queue: name, ID: policy.ConversationID(id)}
	if id == "" {
		return result, errNoConversation
	}
	end, changed, err := o.reopen(ctx, name, result.ID)
	entry, _ := o.Config.Covering(name)
	if result.Changed = changed; err != nil || !changed || !end.Kept && !entry.Policy.Ordered {
		return result, err
	}
	err = o.eachDecoded(ctx, name, Filter{}, func(d *seen) error {
		if conversation.OfLetter(d.exact, entry.Policy.ConversationHeader) == result.ID {
			result.Overtaken++
		}
		return nil
	})
	if err != nil {
		o.Log.Warn("reopened, but the dead letters that newer messages now overtake were not all counted", zap.Error(err))
	}
	return result, nil
}

// reopen deletes a conversation's end, and returns it if there was one.
func (o Operator) reopen(ctx context.Context, name, id string) (end conversation.Ended, had bool, err error) {
	err = o.change(ctx, name, func(ctx context.Context, q queue) (*state.Event, error) {
		table, err := conversation.Read(ctx, q.state)
		if err != nil {
			return nil, err
		}
		if err := o.expectEnd(table, id); err != nil {
			return nil, err
		}
		end, had = table.Find(id, clock.Now())
		// Even if it is gone, the replicas may not have heard the first time.
		if err := q.state.Records.Delete(ctx, broker.Key{Kind: broker.KindConversation, Queue: name, Item: id}); err != nil || !had {
			return nil, err
		}
		if end.Kept {
			// Such a receipt never expires. One that stays does no harm, as it names this end alone.
			_ = q.state.Records.Delete(ctx, end.Receipt().Key)
		}
		return &state.Event{Type: state.ConversationReopened, Conversation: id}, nil
	})
	return end, had, err
}

func endedConversations(ctx context.Context, q queue) (conversation.Table, error) {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	return conversation.Read(ctx, q.state)
}

// conversationHeader returns a queue's conversation_header, or "" if the configuration has none.
func (o Operator) conversationHeader(name string) string {
	entry, _ := o.Config.Covering(name)
	return entry.Policy.ConversationHeader
}
