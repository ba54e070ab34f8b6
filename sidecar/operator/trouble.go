package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

const (
	// stopWait is how long replicas have to end their own consumers after a disable.
	stopWait     = 2 * time.Second
	recountEvery = 200 * time.Millisecond
)

// Trouble is something that keeps a queue from being protected or worked on.
type Trouble struct {
	state.Trouble
	Replicas []string `json:"replicas,omitzero"` // those that report it
}

// troubles lists each trouble once, the gravest first.
type troubles []Trouble

// with adds what a replica reports or, with no id, what the broker shows.
func (all troubles) with(replica string, found state.Troubles) troubles {
	for _, t := range found {
		i, known := slices.BinarySearchFunc(all, t, func(a Trouble, b state.Trouble) int {
			return cmp.Or(slices.Index(state.Causes, a.Cause)-slices.Index(state.Causes, b.Cause), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Why, b.Why))
		})
		if !known {
			all = slices.Insert(all, i, Trouble{Trouble: t})
		}
		if at, listed := slices.BinarySearch(all[i].Replicas, replica); !listed && replica != "" {
			all[i].Replicas = slices.Insert(all[i].Replicas, at, replica)
		}
	}
	return all
}

// noteTrouble adds what one replica reports.
func (r *replicaReplies) noteTrouble(answer state.Answer) {
	for name, found := range answer.AllTrouble() {
		if len(found) > 0 {
			r.trouble[name] = r.trouble[name].with(answer.ID, found)
		}
	}
}

// withTroubled adds to names the queues in trouble that a status covers, though they may have no guard.
// Trouble with a name that no queue here could have becomes that of the sidecars.
func (o Operator) withTroubled(names []string, asked replicaReplies, covers func(name string) bool) []string {
	for name, found := range asked.trouble {
		if name == state.NoQueue || !covers(name) || slices.Contains(names, name) {
			continue
		}
		if _, err := o.Broker.Queue(name); err == nil {
			names = append(names, name)
			continue
		}
		for _, t := range found {
			for _, replica := range t.Replicas {
				named := state.Trouble{Cause: t.Cause, Why: fmt.Sprintf("%q: %s", name, t.Why)}
				asked.trouble[state.NoQueue] = asked.trouble[state.NoQueue].with(replica, state.Troubles{named})
			}
		}
	}
	return names
}

// sidecarTrouble returns the trouble that names no queue. Of a status of some queues, it is only that of their replicas.
func (r replicaReplies) sidecarTrouble(queues []QueueStatus, everyReplica bool) (shown troubles) {
	for _, t := range r.trouble[state.NoQueue] {
		for _, id := range t.Replicas {
			if everyReplica || slices.ContainsFunc(queues, func(q QueueStatus) bool { return hasReplica(q.Replicas, id) }) {
				shown = shown.with(id, state.Troubles{t.Trouble})
			}
		}
	}
	return shown
}

func hasReplica(replicas []state.Replica, id string) bool {
	return slices.ContainsFunc(replicas, func(r state.Replica) bool { return r.ID == id })
}

// addTrouble completes a status that is summed up, with what replicas report and whether the queue is missing.
func (s *QueueStatus) addTrouble(reported troubles, missing, expected bool, notes state.Notes) {
	_, registered := notes[broker.KindQueue]
	inUse := len(s.Replicas) > 0 || s.Waiting+s.Retrying+s.Blocked+s.Dead > 0
	s.NeverGuarded = !registered && len(s.Replicas)+len(s.Lost) == 0 && s.Retrying+s.Blocked+s.Dead == 0
	// A queue that was deleted, with no sidecar and nothing stored, has simply ended. One that
	// passes through may be in another vhost.
	isTrouble := missing && (inUse || expected && len(reported) == 0)
	s.Trouble = append(troubles{}, reported...).with("", state.TroubleOnBroker(isTrouble, s.Lost))
	switch {
	case isTrouble, missing && len(s.Trouble) == 0:
		s.Reason = cmp.Or(s.Reason, broker.ErrNoQueue.Error())
	case len(s.Trouble) > 0:
		s.Reason = cmp.Or(s.Reason, s.Trouble[0].String())
	}
}

// NeverGuardedWarning is the sentence for a queue that no sidecar has guarded.
func (o Operator) NeverGuardedWarning(name string) string {
	return fmt.Sprintf("no sidecar has ever guarded %s under the prefix %q, or it was retired; if one should guard it, check broker.prefix, and the vhost or account",
		name, o.Config.Broker.Prefix)
}

// NeverGuarded reports whether the broker has no sign that a sidecar has guarded the queue. In doubt it reports false.
func (o Operator) NeverGuarded(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	if known, err := o.Broker.Records().List(ctx, name, broker.KindQueue); err != nil || len(known) > 0 {
		return false
	}
	q, err := o.open(name)
	if err != nil {
		return false
	}
	if lost, err := q.Lost(ctx); err != nil || len(lost) > 0 {
		return false
	}
	counts, err := q.Counts(ctx)
	return (err == nil || errors.Is(err, broker.ErrNoQueue)) && counts.Retrying+counts.Blocked+counts.Dead == 0
}

// unstopped returns a sentence for each known reason why a queue that was just disabled may still be read.
func (o Operator) unstopped(ctx context.Context, name string) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	asked, err := o.askReplicas(ctx, name)
	if err != nil {
		o.Log.Warn("cannot ask the replicas for consumers that they cannot stop", zap.Error(err))
	}
	if len(asked.answered[name]) == 0 && o.NeverGuarded(ctx, name) {
		warnings = append(warnings, o.NeverGuardedWarning(name))
	}
	for _, t := range asked.trouble[name] {
		if t.Cause == state.Unguarded {
			warnings = append(warnings, fmt.Sprintf("antidote cannot stop an unguarded consumer of %s, at %s: %s", name, english.WordSeries(t.Replicas, "and"), t.Why))
		}
	}
	if n := o.remainingReaders(ctx, name, len(asked.answered[name]) > 0); n > 0 {
		warnings = append(warnings, fmt.Sprintf("the broker still shows %s of %s, which antidote has not stopped; a consumer that it does not guard goes on getting messages",
			english.Plural(n, "reader", ""), name))
	}
	return warnings
}

// remainingReaders counts those of a disabled queue, once its replicas have had the time to stop. In doubt it returns zero.
func (o Operator) remainingReaders(ctx context.Context, name string, hasReplicas bool) int {
	q, err := o.open(name)
	for began := clock.Now(); err == nil; wait.Sleep(ctx, recountEvery) {
		var n int
		if n, err = q.Readers(ctx); err == nil && (n == 0 || !hasReplicas || clock.Since(began) > stopWait) {
			return n
		}
	}
	if !errors.Is(err, broker.ErrNoQueue) {
		o.Log.Warn("cannot tell whether others still read the queue", zap.Error(err))
	}
	return 0
}
