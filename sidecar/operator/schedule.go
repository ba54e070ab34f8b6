package operator

import (
	"slices"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/policy"
)

// Schedule is the life of a message that always fails.
type Schedule struct {
	Budget
	Then              policy.Handling `json:"then"`
	QueueDisable      policy.Mode     `json:"queue_disable"`
	After             int             `json:"queue_disable_after"`
	OutageGrace       string          `json:"outage_grace"`
	OutageGraceReason string          `json:"outage_grace_reason"`
	GroupBy           string          `json:"group_by"`
	MaxRate           string          `json:"max_rate,omitzero"`
	Rules             []Rule          `json:"rules"`

	Ordered            bool   `json:"ordered"`
	ConversationHeader string `json:"conversation_header,omitzero"`
	EndConversation    bool   `json:"end_conversation"`
}

// Budget is the attempts that a message gets, and the waits between them.
type Budget struct {
	// Attempts and AttemptsPerCycle are nil if there is no limit.
	Attempts         *int `json:"attempts"`
	AttemptsPerCycle *int `json:"attempts_per_cycle"`
	Cycles           int  `json:"retry_cycles"`
	// Delays come before the second and later cycles. The last repeats.
	Delays []string `json:"delays"`
}

// Rule is one of a queue's rules. It has a Then, or a Budget that takes the place of the queue's.
type Rule struct {
	Statuses []int             `json:"status,omitempty"`
	Error    string            `json:"error,omitzero"`
	Subject  string            `json:"subject,omitzero"`
	Headers  map[string]string `json:"header,omitempty"`
	Then     policy.Then       `json:"then,omitzero"`
	Budget   *Budget           `json:"schedule,omitzero"`
}

func scheduleOf(entry config.Queue) Schedule {
	p := entry.Policy
	s := Schedule{
		Budget: budgetOf(p), Then: p.Handling, QueueDisable: p.Mode, After: p.After,
		OutageGrace: config.FormatDuration(p.Grace()), OutageGraceReason: graceReason(entry), GroupBy: p.GroupBy, Rules: []Rule{},
		Ordered: p.Ordered, ConversationHeader: p.ConversationHeader, EndConversation: p.EndConversation,
	}
	if p.MaxRate > 0 {
		s.MaxRate = config.FormatRate(p.MaxRate)
	}
	for _, r := range p.Rules {
		rule := Rule{Statuses: r.Statuses, Error: config.GlobOf(r.Error), Subject: config.GlobOf(r.Subject), Headers: map[string]string{}, Then: r.Then}
		for name, pattern := range r.Headers {
			rule.Headers[name] = config.GlobOf(pattern)
		}
		if r.Then == "" {
			rule.Budget = new(budgetOf(r.ApplyTo(p)))
		}
		s.Rules = append(s.Rules, rule)
	}
	return s
}

func budgetOf(p policy.Config) Budget {
	b := Budget{Cycles: p.MaxCycles, Delays: []string{}}
	if p.RetryCount != policy.Unlimited {
		b.AttemptsPerCycle, b.Attempts = new(p.RetryCount+1), new((p.RetryCount+1)*(p.MaxCycles+1))
	}
	for _, delay := range p.Delays() {
		b.Delays = append(b.Delays, config.FormatDuration(delay))
	}
	return b
}

func graceReason(entry config.Queue) string {
	switch p := entry.Policy; {
	case !p.Ordered && !canGrace(p):
		return "queue_disable.mode is " + string(p.Mode)
	case !canGrace(p):
		return "queue_disable.mode is " + string(p.Mode) + " and receive_error_handling is " + string(p.Handling)
	case p.Ordered && p.OutageGrace == policy.BuiltInGrace:
		return "the queue is ordered"
	case entry.GraceOffBy != "":
		return strings.TrimPrefix(entry.GraceOffBy, "policy.") + " is written and outage_grace is not"
	case p.OutageGrace == policy.BuiltInGrace:
		return "the schedule is the built-in one"
	default:
		return "it is written"
	}
}

// canGrace reports whether an outage_grace would have any effect.
func canGrace(p policy.Config) bool {
	p.OutageGrace = time.Hour
	return p.Grace() > 0
}

// allDelays returns the waits of the queue's own schedule and of its rules'.
func allDelays(p policy.Config) []time.Duration {
	delays := slices.Clone(p.Delays())
	for _, r := range p.Rules {
		delays = append(delays, r.ApplyTo(p).Delays()...)
	}
	return delays
}
