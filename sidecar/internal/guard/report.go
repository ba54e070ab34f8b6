package guard

import (
	"time"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

func messageID(h *held) string { return state.ShownID(h.delivery.Message().ID) }

// decisionLines gives each action a text of its own. Logs are sampled by text,
// so a flood of retries hides no dead letter.
var decisionLines = map[policy.Action]string{
	policy.Offer:      "offering the message again",
	policy.Wait:       "moving the message to the retry queue",
	policy.KeepFirst:  "keeping the message first in line",
	policy.Isolate:    "keeping the suspect until it can be offered alone",
	policy.DeadLetter: "dead-lettering the message",
	policy.Return:     "returning the message to its sender, or else dead-lettering it",
	policy.Drop:       "dropping the message",
	policy.Pass:       "passing the rejection to the broker",
}

// reportDecision logs a decision that follows an outcome or, with none, a wait.
func (g *Guard) reportDecision(h *held, outcome policy.Outcome, d policy.Decision) {
	level := zap.InfoLevel
	if d.Reason != "" {
		level = zap.WarnLevel
	}
	line := g.Log.Check(level, decisionLines[d.Action])
	if line == nil {
		return
	}
	fields := []zap.Field{zap.String("message_id", messageID(h))}
	if outcome != "" {
		fields = append(fields,
			zap.Int("attempt", h.attempt.Number), zap.Int("cycle", h.attempt.Cycle),
			zap.String("outcome", string(outcome)), zap.String("cause", h.cause),
			zap.Bool("charged", h.ledger.History[len(h.ledger.History)-1].Charged))
	}
	if d.Delay > 0 {
		fields = append(fields, zap.Duration("delay", d.Delay))
	}
	if d.Reason != "" {
		fields = append(fields, zap.String("reason", string(d.Reason)))
	}
	line.Write(fields...)
}

// reportStored counts a copy that the broker has confirmed.
func (g *Guard) reportStored(m *move) {
	switch m.copy.Place {
	case broker.PlaceRetry:
		g.Metrics.Retries.Inc()
	case broker.PlaceDead:
		death := m.copy.Death
		g.Metrics.DeadLetters[death.Reason].Inc()
		event := g.messageEvent(state.MessageDeadLettered, m.held, death.Reason, death.Time)
		event.ID, event.Conversation = m.copy.ID, m.conversation
		g.Emit(event)
	case broker.PlaceFirst, broker.PlaceSuspects:
	}
}

func (g *Guard) reportDropped(h *held, reason policy.Reason, now time.Time) {
	g.Metrics.Dropped.Inc()
	g.Emit(g.messageEvent(state.MessageDropped, h, reason, now))
}

func (g *Guard) reportSuspected(h *held, now time.Time) {
	g.Log.Warn("the message was lost twice, and is a suspect", zap.String("message_id", messageID(h)))
	g.Metrics.Suspects.Inc()
	g.Emit(g.messageEvent(state.MessageSuspected, h, "", now))
}

// reportIsolated tells how a suspect's turn alone ended.
func (g *Guard) reportIsolated(h *held, outcome string, now time.Time) {
	id := zap.String("message_id", messageID(h))
	switch outcome {
	case string(policy.Loss):
		g.Log.Error("the app was lost while it had only this message", id)
	case stillHeld:
		g.Log.Warn("the app still holds the suspect, so other messages resume. isolation_wait must exceed the time "+
			"that a message takes to kill; if the app holds messages on purpose, turn crash_detection off", id)
	default:
		g.Log.Info("the suspect ran alone, and the app lived", id, zap.String("outcome", outcome))
	}
	g.Metrics.Isolations[outcome].Inc()
	event := g.messageEvent(state.MessageIsolated, h, "", now)
	event.Outcome = outcome
	g.Emit(event)
}

// reportStatus tells of a change in the queue's state. The events of disabling
// and enabling come from whoever writes the switch, so there is one of each.
func (g *Guard) reportStatus() {
	was, is := g.reported, g.policy.Status()
	if was.State == is.State {
		return
	}
	g.reported = is
	g.Metrics.State[was.State].Set(0)
	g.Metrics.State[is.State].Set(1)
	switch {
	case is.State == policy.Disabled:
		if own := g.switches.toDisable; own != nil {
			is.Reason = own.Reason
		}
		g.Log.Error("queue disabled; see `antidote status`, then `antidote enable`", zap.String("reason", is.Reason))
	case is.State == policy.Paused:
		g.Log.Warn("queue paused until a probe succeeds", zap.String("reason", is.Reason))
		g.Emit(g.event(state.QueuePaused, is.Reason, is.Since))
	case was.State == policy.Paused:
		g.Log.Info("queue resumed", zap.Duration("paused_for", is.Since.Sub(was.Since)))
		g.Emit(g.event(state.QueueResumed, "", is.Since))
	default:
		g.Log.Info("queue enabled")
	}
}

func (g *Guard) reportHandling(on bool) {
	g.Log.Info("poison handling switched", zap.Bool("on", on))
}

// reportTrouble logs a lasting error when it starts, changes and ends.
func (g *Guard) reportTrouble(starts, ends string, was, is error) {
	switch {
	case is != nil && (was == nil || was.Error() != is.Error()):
		g.Log.Warn(starts, zap.Error(is))
	case is == nil && was != nil:
		g.Log.Info(ends)
	}
}

func (g *Guard) event(eventType, reason string, at time.Time) state.Event {
	return state.Event{Type: eventType, Time: at.UTC(), Queue: g.Queue.Name, Actor: g.Replica, Reason: reason}
}

func (g *Guard) messageEvent(eventType string, h *held, reason policy.Reason, at time.Time) state.Event {
	event := g.event(eventType, string(reason), at)
	event.MessageID, event.Attempts, event.Cause = messageID(h), h.ledger.Attempts, h.cause
	return event
}
