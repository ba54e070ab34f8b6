package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/state"
)

// switchPoll is a backstop: a change is announced, and read at once.
const switchPoll = 5 * time.Second

// switches follows the queue's shared state. The broker's word is final, except
// while this replica has a disable of its own still to write.
type switches struct {
	// Nothing is offered until a reading has begun since the last doubt arose.
	wanted, read int
	handlingOff  bool
	toDisable    *state.Note
	trouble      error
}

func (s *switches) current() bool { return s.read == s.wanted }

func (g *Guard) doubtSwitches() {
	g.switches.wanted++
	g.switchesStale.Wake()
}

// Changed tells the guard that a record of its queue has changed or, with the
// zero change, that any may have.
func (g *Guard) Changed(c broker.Change) {
	switch c.Kind {
	case broker.KindEnabled:
		g.update(func(now time.Time) {
			if g.policy.Status().State != policy.Disabled {
				g.policy.Enable(now)
			}
		})
	case broker.KindSwitch:
		g.switchesStale.Wake()
	case broker.KindConversation, broker.KindNotified:
		g.endingChanged(c)
	case "":
		g.switchesStale.Wake()
		g.endingChanged(c)
	default:
	}
}

func (g *Guard) followSwitches(ctx context.Context) {
	poll := time.NewTicker(switchPoll)
	defer poll.Stop()
	for {
		select {
		case <-g.switchesStale:
		case <-poll.C:
		case <-ctx.Done():
			return
		}
		wait.Retry(ctx, func() error { return g.readSwitches(ctx) }, g.switchTrouble)
	}
}

func (g *Guard) switchTrouble(err error) {
	g.update(func(time.Time) {
		g.reportTrouble("cannot read the queue's state; trying again", "read the queue's state", g.switches.trouble, err)
		g.switches.trouble = err
	})
}

func (g *Guard) readSwitches(ctx context.Context) error {
	g.mu.Lock()
	wanted, prepared := g.switches.wanted, g.prepared()
	g.mu.Unlock()
	if !prepared {
		return nil
	}
	read, err := g.Queue.Switches(ctx)
	if err != nil {
		return err
	}
	g.switchTrouble(nil)
	g.update(func(now time.Time) {
		s := &g.switches
		if read.HandlingOff != s.handlingOff {
			s.handlingOff = read.HandlingOff
			g.policy.SetPoisonHandling(!read.HandlingOff, now)
			g.reportHandling(!read.HandlingOff)
		}
		if read.Disabled {
			g.policy.Disable("disabled for all replicas", now)
		} else if g.policy.Status().State == policy.Disabled && s.toDisable == nil && wanted == s.wanted {
			g.policy.Enable(now)
		}
		s.read = wanted
	})
	return nil
}

// shareDisable has the mover write the disable that h's failure has just caused.
func (g *Guard) shareDisable(h *held, now time.Time) {
	reason := fmt.Sprintf("%s (message %q, %s)", g.policy.Status().Reason, messageID(h), h.cause)
	g.switches.toDisable = &state.Note{Reason: reason, Time: now.UTC(), Actor: g.Replica}
	g.movesReady.Wake()
}

// writeDisable runs before the copies of the failing messages are stored: else
// another replica could take one from first in line and try it again.
func (g *Guard) writeDisable(ctx context.Context, note state.Note) error {
	first, err := g.Queue.Disable(ctx, note)
	if err != nil {
		return fmt.Errorf("disabling the queue: %w", err)
	}
	g.update(func(time.Time) {
		if first {
			g.Emit(g.event(state.QueueDisabled, note.Reason, note.Time))
		}
		g.switches.toDisable = nil
		// A reading that began before this write must not undo it.
		g.doubtSwitches()
	})
	return nil
}
