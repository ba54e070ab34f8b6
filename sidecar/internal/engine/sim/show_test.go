package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap/zapcore"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/engine"
)

var (
	laneNames = [...]string{broker.LaneFirst: "first", broker.LaneMain: "queue", broker.LaneReady: "due", broker.LaneSuspects: "suspects", laneBlocked: "blocked"}
	flowNames = map[door.Flow]string{door.Pending: "pending", door.Open: "open", door.Quiet: "quiet", door.Supplied: "supplied"}
)

func (p *player) show(what string, args []string) {
	switch what {
	case "broker":
		p.note("broker: %s", describeQueue(p.queue()))
	case "turns":
		p.note("turns on record: %d", len(p.queue().turns))
	case "history":
		q := p.queue()
		for _, message := range args {
			p.showHistory(q, message)
		}
	case "status":
		g := p.guard()
		status := g.core.Status()
		g.tell("status: %s, holds %d%s", status.State, status.Held, wordIf(status.Reason != "", status.Reason))
	case "peak":
		g := p.guard()
		g.tell("has held at most %d", max(p.peaks[g], g.core.Status().Held))
	case "obstacle":
		g := p.guard()
		g.tell("obstacle: %s", g.core.Obstacle())
	default:
		p.fail("cannot show %q", what)
	}
}

// describeQueue names all that is not acked. A star follows a message that is marked as redelivered.
func describeQueue(q *queue) string {
	var places []string
	add := func(place string, messages []string) {
		if len(messages) > 0 {
			places = append(places, fmt.Sprint(place, " ", messages))
		}
	}
	for lane, name := range laneNames {
		var messages []string
		for _, m := range q.lanes[lane] {
			if messages = append(messages, m.job.String()); m.marked {
				messages[len(messages)-1] += "*"
			}
		}
		add(name, messages)
	}
	if q.retrying > 0 {
		places = append(places, fmt.Sprintf("%d in retry", q.retrying))
	}
	var dead []string
	for _, c := range q.dead {
		dead = append(dead, c.Original.AssignedID)
	}
	add("dead", dead)
	return cmp.Or(strings.Join(places, ", "), "empty")
}

// showHistory shows the ledger that the broker has for a message, and a dead letter's event.
func (p *player) showHistory(q *queue, message string) {
	for _, m := range slices.Concat(q.lanes[:]...) {
		if m.job.String() == message {
			p.showLedger(message+" waits", m.ledger)
		}
	}
	for _, c := range q.dead {
		if c.Original.AssignedID != message {
			continue
		}
		p.showLedger(fmt.Sprintf("%s is dead as %s, by %s", message, c.Death.Reason, c.Death.Replica), c.Ledger)
		for _, e := range p.events {
			if e.ID == c.ID {
				p.note("  the event with its id: message %s, attempts %d, cause %q", e.MessageID, e.Attempts, e.Cause)
			}
		}
	}
}

func (p *player) showLedger(heading string, l policy.Ledger) {
	p.note("%s: attempts %d, losses %d", heading, l.Attempts, l.Losses)
	for _, e := range l.History {
		p.note("  attempt %d, cycle %d, %s%s%s: %s", e.Attempt, e.Cycle, e.Outcome, wordIf(e.Alone, "alone"), wordIf(e.Charged, "charged"), shorten(e.Error))
	}
}

func shorten(text string) string {
	const kept = 12
	if runes := []rune(text); len(runes) > 5*kept {
		return fmt.Sprintf("%s…%s (%d bytes)", string(runes[:kept]), string(runes[len(runes)-kept:]), len(text))
	}
	return text
}

// describeWatched gives the words for an effect that a transcript has only after a watch command.
func describeWatched(effect engine.Effect) (kind, text string) {
	switch e := effect.(type) {
	case *engine.Log:
		if e.Level == zapcore.DebugLevel {
			return "", ""
		}
		text, values := e.Level.String()+": "+e.Text, zapcore.NewMapObjectEncoder()
		for _, f := range e.Fields {
			f.AddTo(values)
			text += fmt.Sprintf(", %s=%v", f.Key, values.Fields[f.Key])
		}
		return "log", text
	case *engine.SetFlow:
		return "flow", flowNames[e.Flow] + " for " + e.To.Door.(*consumer).name
	case *engine.SetWindow:
		return "window", fmt.Sprint(laneNames[e.Lane], " ", e.Window)
	case *engine.Count:
		return "count", string(e.Counter)
	case *engine.Forget:
		return "removal-check", "is the queue gone?"
	}
	return "", ""
}
