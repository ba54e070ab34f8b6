package operator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const queuesAtOnce = 32

// PartlyPaused begins the reason of an enabled queue whose only trouble is a paused group.
const PartlyPaused = "partly paused"

// Status is the state of some queues.
type Status struct {
	Queues []QueueStatus `json:"queues"`
	// Trouble is that of sidecars as a whole, which names no queue.
	Trouble []Trouble `json:"trouble,omitzero"`
}

// QueueStatus is one queue's state over all replicas.
type QueueStatus struct {
	Name           string          `json:"name"`
	State          policy.State    `json:"state"`
	Reason         string          `json:"reason"`
	Since          *time.Time      `json:"since"`          // nil if antidote has no record
	Actor          string          `json:"actor,omitzero"` // who disabled it
	Waiting        int             `json:"waiting"`
	Retrying       int             `json:"retrying"`
	Blocked        int             `json:"blocked"`
	Dead           int             `json:"dead"`
	PoisonHandling bool            `json:"poison_handling"`
	Replicas       []state.Replica `json:"replicas"`
	Trouble        []Trouble       `json:"trouble"`
	// NeverGuarded says that the broker has no sign of a sidecar for the queue, under this prefix.
	NeverGuarded bool `json:"never_guarded,omitzero"`
	// PausedGroups lists the groups that any replica has paused, by name.
	PausedGroups []policy.PausedGroup `json:"paused_groups,omitzero"`
	// Silent lists the replicas that did not answer and may be running, so their pauses do not show.
	Silent []state.Presence `json:"silent_replicas,omitempty"`
	// Unasked says why the replicas could not be asked. Then State shows no pause, and Replicas is not all of them.
	Unasked string `json:"replicas_unknown,omitzero"`
	// LastPauses are the pauses that the audit log shows no end of. It is read only if the replicas cannot be asked.
	LastPauses []Event `json:"last_pauses,omitzero"`
	// Revision is for [Operator.Having].
	Revision string `json:"revision"`
	// Lost names antidote's places that the broker has deleted, with whatever they held.
	Lost []string `json:"lost,omitzero"`
	// BlockedConversations and Disorder are what the owner of an ordered queue says. Without one they are not known.
	BlockedConversations int    `json:"blocked_conversations,omitzero"`
	Disorder             string `json:"disorder,omitzero"` // why the order is not kept
}

// AllWell reports whether nothing is in trouble, and no queue is paused or disabled, or has a paused group.
func (s Status) AllWell() bool {
	return len(s.Trouble) == 0 && !slices.ContainsFunc(s.Queues, func(q QueueStatus) bool {
		return q.State != policy.Enabled || len(q.PausedGroups) > 0 || len(q.Trouble) > 0
	})
}

// Status reads the named queues or, given none, all that antidote knows on the
// broker. It creates nothing. If some cannot be read, it returns the others
// beside the error.
func (o Operator) Status(ctx context.Context, names ...string) (Status, error) {
	if len(names) == 0 {
		return o.status(ctx, nil, func(string) bool { return true })
	}
	return o.status(ctx, names, nil)
}

// ConfiguredStatus is the Status of the queues that the configuration names, and of any other in trouble that it covers.
func (o Operator) ConfiguredStatus(ctx context.Context) (Status, error) {
	if len(o.Configured) == 0 || len(o.Config.Globs) == 0 {
		return o.Status(ctx, o.Configured...)
	}
	return o.status(ctx, o.Configured, func(name string) bool {
		_, covered := o.Config.Covering(name)
		return covered
	})
}

// status also reads the queues that covers accepts, unless that is nil. Beside named ones, it returns only those in trouble.
func (o Operator) status(ctx context.Context, named []string, covers func(name string) bool) (Status, error) {
	scope, patience := broker.EveryQueue, 3*actionTimeout // for the notes of all
	if len(named) == 1 && covers == nil {
		scope, patience = named[0], actionTimeout
	}
	ctx, progress, cancel := withPatience(ctx, patience)
	defer cancel()
	notes, unlisted := state.ReadNotes(ctx, o.Broker.Records(), scope)
	if unlisted != nil && !errors.Is(unlisted, broker.ErrListLost) {
		return Status{}, unlisted
	}
	if covers == nil {
		unlisted = nil // Queues that are named show their own losses, but one that a glob covers is found only by the list.
	}
	if scope == broker.EveryQueue {
		progress()
	}
	// The rest is still worth having without the replicas, as when the broker blocks publishers.
	asked, unasked := o.askOrRecall(ctx, scope)
	names := slices.Clone(named)
	if covers != nil {
		known := slices.AppendSeq(slices.Collect(maps.Keys(notes)), maps.Keys(asked.answered))
		known = slices.DeleteFunc(known, func(name string) bool { return !covers(name) || slices.Contains(named, name) })
		names = o.withTroubled(append(names, known...), asked, covers)
	}
	slices.Sort(names[len(named):])
	names = slices.Compact(names)
	queues, failures := make([]QueueStatus, len(names)), make([]error, len(names))
	var reading errgroup.Group
	reading.SetLimit(queuesAtOnce)
	for i, name := range names {
		reading.Go(func() error {
			defer progress()
			queues[i], failures[i] = o.queueStatus(ctx, name, scope == broker.EveryQueue, notes[name], asked, slices.Contains(named, name))
			asked.noteUnknown(&queues[i])
			return nil
		})
	}
	_ = reading.Wait()
	queues = slices.DeleteFunc(queues, func(q QueueStatus) bool {
		return q.Name == "" || len(named) > 0 && len(q.Trouble) == 0 && !slices.Contains(named, q.Name)
	})
	return Status{Queues: queues, Trouble: asked.sidecarTrouble(queues, len(named) == 0)}, errors.Join(append(failures, unasked, unlisted)...)
}

func (o Operator) queueStatus(ctx context.Context, name string, ofAll bool, notes state.Notes, asked replicaReplies, named bool) (QueueStatus, error) {
	replicas, reported := asked.answered[name], asked.trouble[name]
	q, err := o.open(name)
	if err != nil {
		return QueueStatus{}, err
	}
	found, err := q.survey(ctx, ofAll)
	missing := errors.Is(err, broker.ErrNoQueue)
	switch {
	case missing && notes == nil && replicas == nil && reported == nil && len(found.Lost) == 0:
		return QueueStatus{}, unknownQueue(name)
	case err != nil && !missing:
		return QueueStatus{}, err
	}
	status := QueueStatus{
		Name: name, Waiting: found.Waiting, Retrying: found.Retrying, Blocked: found.Blocked, Dead: found.Dead, Lost: found.Lost,
		PoisonHandling: !found.HandlingOff, Replicas: append([]state.Replica{}, replicas...),
	}
	slices.SortFunc(status.Replicas, func(a, b state.Replica) int { return strings.Compare(a.ID, b.ID) })
	status.sumUp(found.Disabled, notes)
	status.addTrouble(reported, missing, named, notes)
	status.Revision = revisionOf(found.Disabled, notes)
	return status, nil
}

// sumUp sets the state, with why and since when it is so. Whether a queue is
// disabled is the broker's to say: a replica may not have heard yet.
func (s *QueueStatus) sumUp(disabled bool, notes state.Notes) {
	since := cmp.Or(notes[broker.KindEnabled].Time, notes[broker.KindQueue].Time)
	s.State = policy.Enabled
	holdingBack := ""
	for _, r := range s.Replicas {
		switch {
		case r.State == policy.Paused && (s.State != policy.Paused || r.Since.Before(since)):
			s.State, s.Reason, since = policy.Paused, r.Reason, r.Since
		case r.State == policy.Enabled && s.State == policy.Enabled:
			s.Reason = cmp.Or(s.Reason, r.Reason)
			if r.Since.After(since) {
				since = r.Since
			}
		}
		if t, found := r.Trouble.Find(state.HoldingBack); found {
			holdingBack = t.String()
		}
		s.BlockedConversations, s.Disorder = max(s.BlockedConversations, r.BlockedConversations), cmp.Or(s.Disorder, r.Disorder)
	}
	s.Reason = cmp.Or(holdingBack, s.Reason)
	if s.PausedGroups = pausedGroups(s.Replicas); len(s.PausedGroups) > 0 {
		s.Reason = cmp.Or(s.Reason, PartlyPaused+": the messages of "+english.Plural(len(s.PausedGroups), "group", "")+" fail, while others succeed")
	}
	if disabled {
		note := notes[broker.KindDisabled]
		s.State, s.Reason, s.Actor, since = policy.Disabled, note.Reason, note.Actor, note.Time
		if holdingBack != "" {
			s.Reason += "; " + holdingBack
		}
	}
	if !since.IsZero() {
		s.Since = &since
	}
}

// pausedGroups lists each group once, with the start of its earliest pause.
func pausedGroups(replicas []state.Replica) (all []policy.PausedGroup) {
	for _, r := range replicas {
		all = append(all, r.PausedGroups...)
	}
	slices.SortFunc(all, func(a, b policy.PausedGroup) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), a.Since.Compare(b.Since))
	})
	return slices.CompactFunc(all, func(a, b policy.PausedGroup) bool { return a.Name == b.Name })
}

// Queues names, in order, those that are configured or that antidote knows on
// the broker. If the broker cannot be read, it returns the first beside the error.
func (o Operator) Queues(ctx context.Context) ([]string, error) {
	notes, err := state.ReadNotes(ctx, o.Broker.Records(), broker.EveryQueue)
	names := slices.AppendSeq(slices.Clone(o.Configured), maps.Keys(notes))
	slices.Sort(names)
	return slices.Compact(names), err
}
