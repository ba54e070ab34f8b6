package policy

import (
	"regexp"
	"slices"
	"time"
)

// Then is what a rule does with a failure.
type Then string

// The values of a rule's then.
const (
	ThenDeadLetter Then = "dead-letter" // as if the app had called it poison
	ThenAck        Then = "ack"
	ThenWait       Then = "wait" // uncharged
)

// Rule gives some failures a treatment of their own. It matches if all its conditions that are set hold.
type Rule struct {
	Statuses       []int // any of them
	Error, Subject *regexp.Regexp
	Headers        map[string]*regexp.Regexp

	// A rule has a Then, or replaces parts of the schedule.
	Then                  Then
	RetryCount, MaxCycles *int
	CycleDelays           []time.Duration
}

func (r *Rule) matches(m Message, v Verdict) bool {
	if len(r.Statuses) > 0 && !slices.Contains(r.Statuses, v.Status) || r.Error != nil && !r.Error.MatchString(v.Error) {
		return false
	}
	for name, value := range r.Headers {
		if m == nil || m.Header(name) == "" || !value.MatchString(m.Header(name)) {
			return false
		}
	}
	return r.Subject == nil || m != nil && r.Subject.MatchString(m.Subject())
}

// ApplyTo returns c with the parts of the schedule that the rule replaces.
func (r *Rule) ApplyTo(c Config) Config {
	if r.RetryCount != nil {
		c.RetryCount = *r.RetryCount
	}
	if r.MaxCycles != nil {
		c.MaxCycles = *r.MaxCycles
	}
	if r.CycleDelays != nil {
		c.CycleDelays = r.CycleDelays
	}
	return c
}

// match returns the number of the first rule that matches a failure, from 1, or zero. The
// app's "this is poison" or "I am busy" yields only to a rule that has a then, or names its status or its error.
func (c *Config) match(m Message, v Verdict) int {
	return 1 + slices.IndexFunc(c.Rules, func(r Rule) bool {
		obeyed := (v.Busy || v.Outcome == Poison && c.OnReject != RejectRetry) && r.Then == "" && len(r.Statuses) == 0 && r.Error == nil
		return !obeyed && r.matches(m, v)
	})
}

// A ledger may name a rule that the configuration no longer has.
func (c *Config) then(rule int) Then {
	if rule < 1 || rule > len(c.Rules) {
		return ""
	}
	return c.Rules[rule-1].Then
}

func (q *Queue) schedule(rule int) *Config {
	if rule < 1 || rule > len(q.schedules) {
		return &q.config
	}
	return &q.schedules[rule-1]
}
