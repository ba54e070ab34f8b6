// Package policy decides what happens to a message and to its queue. It is a
// pure state machine: outcomes and the time go in, decisions come out, and the
// caller acts on them. It does no I/O, starts no goroutine and reads no clock.
package policy

import (
	"slices"
	"time"
)

// Unlimited is the RetryCount of a message that is retried for ever.
const Unlimited = -1

// Handling says what happens to a message whose budget is spent.
type Handling string

// The values of receive_error_handling.
const (
	HandlingMove   Handling = "move"
	HandlingDrop   Handling = "drop"
	HandlingReject Handling = "reject"
	HandlingFault  Handling = "fault"
)

// OnReject says what happens when the app calls a message poison.
type OnReject string

// The values of on_reject.
const (
	RejectAuto       OnReject = "auto"
	RejectDeadLetter OnReject = "dead-letter"
	RejectRetry      OnReject = "retry"
	RejectPass       OnReject = "pass"
)

// Mode says what a run of failures does to the queue.
type Mode string

// The values of queue_disable.mode.
const (
	ModePause   Mode = "pause"
	ModeDisable Mode = "disable"
	ModeOff     Mode = "off"
)

// Config is one queue's policy. Start from [Default]: the zero value is not valid.
type Config struct {
	RetryCount     int             // immediate retries in each cycle, or Unlimited
	MaxCycles      int             // trips through the retry queue
	CycleDelays    []time.Duration // one per cycle; the last repeats
	Handling       Handling
	OnReject       OnReject
	CrashDetection bool          // false makes every loss free
	IsolationWait  time.Duration // the longest that a suspect waits for others, or they for it
	StuckAfter     time.Duration // an app that holds its whole prefetch and settles nothing for so long is stuck; zero for never
	AckTimeout     time.Duration // after which the AMQP listener takes a delivery for failed; zero for never

	IDHeader string // the header that message_id names, or ""; see [KnownID]

	ConversationHeader string        // groups messages; "" for no conversations
	Ordered            bool          // a message waits for the earlier ones of its conversation
	EndConversation    bool          // a dead letter ends its conversation
	ConversationTTL    time.Duration // how long an end is remembered

	Mode          Mode
	After         int // failures in a row that trip Mode
	ProbeInterval time.Duration
	MaxPause      time.Duration // how long a pause spares failing messages

	// GroupBy says what a group is: [BySubject], [ByNothing], or "header:" and a header's name.
	GroupBy string
	// OutageGrace is how long a message is kept after its budget is spent, if nothing shows
	// it to be at fault. It may be [BuiltInGrace], so read it with [Config.Grace].
	OutageGrace time.Duration
	MaxRate     float64 // offers a second on one replica; zero for no limit
	Rules       []Rule  // the first that matches a failure applies
}

// The values of group_by, beside "header:NAME".
const (
	BySubject = "subject"
	ByNothing = "none"
)

// BuiltInGrace as the OutageGrace means a day with the built-in schedule, and nothing with
// any other, so that a schedule which someone has chosen is exact. An ordered queue has a day with any.
const BuiltInGrace time.Duration = -1

// Grace returns the outage_grace in force.
func (c Config) Grace() time.Duration {
	switch {
	case c.Mode != ModePause && !c.Ordered, c.Mode != ModePause && c.Handling == HandlingFault:
		return 0
	case c.OutageGrace != BuiltInGrace:
		return c.OutageGrace
	case c.Ordered, c.MaxCycles == len(builtInDelays) && slices.Equal(c.CycleDelays, builtInDelays[:]):
		return 24 * time.Hour
	default:
		return 0
	}
}

var builtInDelays = [...]time.Duration{10 * time.Second, time.Minute, 10 * time.Minute}

// Default returns the policy of a queue that configures nothing.
func Default() Config {
	return Config{
		RetryCount:      2,
		MaxCycles:       len(builtInDelays),
		CycleDelays:     slices.Clone(builtInDelays[:]),
		Handling:        HandlingMove,
		OnReject:        RejectAuto,
		CrashDetection:  true,
		IsolationWait:   30 * time.Second,
		StuckAfter:      5 * time.Minute,
		ConversationTTL: 7 * 24 * time.Hour,
		Mode:            ModePause,
		After:           5,
		ProbeInterval:   5 * time.Second,
		MaxPause:        24 * time.Hour,
		GroupBy:         BySubject,
		OutageGrace:     BuiltInGrace,
	}
}

// WithPreset returns c with the settings of the named preset: default (which
// sets nothing), msmq or service-broker. It reports false for any other name.
func (c Config) WithPreset(name string) (Config, bool) {
	switch name {
	case "default":
	case "msmq":
		c.RetryCount, c.MaxCycles, c.CycleDelays = 5, 2, []time.Duration{30 * time.Minute}
		c.Handling, c.Mode = HandlingFault, ModeOff
	case "service-broker":
		c.RetryCount, c.MaxCycles = Unlimited, 0
		c.Mode, c.After = ModeDisable, 5
	default:
		return c, false
	}
	return c, true
}

// KeepsOrder reports whether all later messages must wait for one that is retried, in a queue that is not Ordered.
func (c Config) KeepsOrder() bool { return c.MaxCycles == 0 && !c.Ordered }

// Delays returns the waits between cycles. The last repeats for any further cycle.
func (c Config) Delays() []time.Duration { return c.CycleDelays[:min(c.MaxCycles, len(c.CycleDelays))] }

// UsualDelays returns the waits that most failures come to: those of the first cycles and, if
// a reject can be handed to the broker, that of its provisional copy. One may be there twice.
func (c Config) UsualDelays(rejectable bool) []time.Duration {
	delays := c.Delays()
	delays = slices.Clone(delays[:min(len(delays), len(builtInDelays))])
	if rejectable && c.OnReject == RejectAuto && !c.Ordered {
		delays = append(delays, firstWait)
	}
	return delays
}

// cycleDelay returns the wait that follows the given cycle.
func (c *Config) cycleDelay(cycle int) time.Duration {
	return c.CycleDelays[min(cycle, len(c.CycleDelays)-1)]
}

// cycleSpent reports whether a cycle allows no more than the given attempts.
func (c *Config) cycleSpent(attempts int) bool {
	return c.RetryCount != Unlimited && attempts > c.RetryCount
}
