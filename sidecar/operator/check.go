package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/policy"
)

// Report is what [Operator.Check] finds.
type Report struct {
	OK bool `json:"ok"`
	// BrokerError says why the broker was not reached. The queues were then not looked at.
	BrokerError string              `json:"broker_error,omitzero"`
	Queues      []QueueReport       `json:"queues"`
	Creates     []broker.Object     `json:"creates"` // for all queues together
	Permissions map[string][]string `json:"permissions"`
	// Before says what must be done before a login with only those permissions can work.
	Before     string   `json:"before,omitzero"`
	Unverified []string `json:"unverified"`
}

// QueueReport is about one entry of the list of queues. Of a glob it has only the policy.
type QueueReport struct {
	Name      string          `json:"name"`
	Error     string          `json:"error,omitzero"` // why it cannot be guarded
	Schedule  Schedule        `json:"schedule"`
	Creates   []broker.Object `json:"creates"`
	Conflicts []string        `json:"conflicts"`
}

// Schedule is the life of a message that always fails.
type Schedule struct {
	// Attempts and AttemptsPerCycle are nil if there is no limit.
	Attempts         *int `json:"attempts"`
	AttemptsPerCycle *int `json:"attempts_per_cycle"`
	Cycles           int  `json:"retry_cycles"`
	// Delays come before the second and later cycles. The last repeats.
	Delays       []string        `json:"delays"`
	Then         policy.Handling `json:"then"`
	QueueDisable policy.Mode     `json:"queue_disable"`
	After        int             `json:"queue_disable_after"`
}

// Check looks at the configuration and the broker, and changes nothing. Its
// error is that of the first thing that would keep `run` from working; the
// report is complete all the same. A queue that is not there yet is a conflict.
func (o Operator) Check(ctx context.Context) (Report, error) {
	report := Report{
		Queues:     []QueueReport{},
		Unverified: []string{"Whether this login has all of the permissions: only using them would show that."},
	}
	reaching, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	failure := o.Broker.Ping(reaching)
	if failure != nil {
		report.BrokerError = failure.Error()
	}
	for _, entry := range o.Config.Queues {
		q := describe(entry, o.Config.Notify)
		if err := o.review(ctx, entry, &q, &report); err != nil {
			q.Error, failure = err.Error(), cmp.Or(failure, err)
		}
		report.Queues = append(report.Queues, q)
	}
	for _, entry := range o.Config.GlobEntries() {
		report.Queues = append(report.Queues, describe(entry, o.Config.Notify))
		report.cannotVerify("The queues that a glob matches, as only apps name them. To see one, check it with --queue.")
	}
	// This comes last, as what the broker has shown can narrow the permissions.
	footprint := o.Broker.Footprint(needs(o.Config))
	report.Creates, report.Permissions, report.Before = footprint.Shared, footprint.Permissions, footprint.Before
	report.OK = failure == nil
	return report, failure
}

func (r *Report) cannotVerify(sentences ...string) {
	for _, sentence := range sentences {
		if !slices.Contains(r.Unverified, sentence) {
			r.Unverified = append(r.Unverified, sentence)
		}
	}
}

func (o Operator) review(ctx context.Context, entry config.Queue, into *QueueReport, report *Report) error {
	q, err := o.open(entry.Name)
	if err != nil {
		return err
	}
	if into.Creates = q.Layout(entry.Policy.Delays()); report.BrokerError != "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	findings, err := q.Review(ctx)
	report.cannotVerify(findings.Unverified...)
	into.Conflicts = append(into.Conflicts, findings.Conflicts...)
	if errors.Is(err, broker.ErrNoQueue) {
		into.Conflicts = append(into.Conflicts, "the queue does not exist; antidote waits until something declares it")
		return nil
	}
	return err
}

func needs(c config.Config) broker.Needs {
	n := broker.Needs{Fallback: c.Notify.Fallback, AddressGlobs: c.Notify.Allow}
	for _, q := range c.Queues {
		n.Queues = append(n.Queues, q.Name)
	}
	for _, q := range c.GlobEntries() {
		n.QueueGlobs = append(n.QueueGlobs, q.Name)
	}
	return n
}

// describe returns what the configuration alone says of a queue.
func describe(entry config.Queue, notify config.Notify) QueueReport {
	p := entry.Policy
	q := QueueReport{
		Name: entry.Name, Creates: []broker.Object{}, Conflicts: []string{},
		Schedule: Schedule{Cycles: p.MaxCycles, Delays: []string{}, Then: p.Handling, QueueDisable: p.Mode, After: p.After},
	}
	if p.RetryCount != policy.Unlimited {
		q.Schedule.AttemptsPerCycle, q.Schedule.Attempts = new(p.RetryCount+1), new((p.RetryCount+1)*(p.MaxCycles+1))
	}
	for _, delay := range p.Delays() {
		q.Schedule.Delays = append(q.Schedule.Delays, config.FormatDuration(delay))
	}
	if len(notify.Allow) == 0 && notify.Fallback == "" && (p.Handling == policy.HandlingReject || p.ConversationHeader != "") {
		q.Conflicts = append(q.Conflicts, "no sender can get a notice or a rejected message; set notify.allow or notify.fallback")
	}
	return q
}
