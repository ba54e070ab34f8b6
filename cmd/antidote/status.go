package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// errNotEnabled only sets the exit code: the status has said the rest.
var errNotEnabled = errors.New("a queue is paused, disabled or in trouble, or has a paused group")

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [QUEUE]",
		Short: "Show queues' state, counts and running replicas",
		Long: `Show whether each queue is enabled, paused or disabled and why, where its
messages are, and which replicas are running. Without QUEUE it shows the queues
that the configuration names or, if it names none, all that antidote knows on
the broker. It changes nothing, and exits 3 if a queue is paused or disabled,
one of its groups is paused, or it is in trouble: unguarded, missing, not being
read, holding back or stuck, for example.`,
		Example: `  antidote status --broker amqp://localhost
  antidote status orders --config antidote.yaml --json`,
	}
	return operatorCommand(cmd, func(s *session) error {
		status, err := s.status()
		if err != nil && len(status.Queues) == 0 {
			return err
		}
		if err == nil && !status.AllWell() {
			err = errNotEnabled
		}
		for _, q := range status.Queues {
			if q.NeverGuarded && len(q.Trouble) == 0 {
				s.warn(s.NeverGuardedWarning(q.Name))
			}
		}
		if s.asJSON {
			return cmp.Or(s.json(status), err)
		}
		return cmp.Or(printStatus(cmd.OutOrStdout(), status), err)
	})
}

func (s *session) status() (operator.Status, error) {
	if s.queue == "" {
		return s.ConfiguredStatus(s.ctx)
	}
	return s.Status(s.ctx, s.queue)
}

func printStatus(out io.Writer, status operator.Status) error {
	if len(status.Queues) == 0 {
		_, err := fmt.Fprintln(out, "Antidote knows no queue here. Unless all were retired, check the vhost or account, and broker.prefix.")
		printTrouble(out, "A sidecar", status.Trouble)
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	// The last column is there only when it is needed, and so never moves another.
	anyBlocked := slices.ContainsFunc(status.Queues, func(q operator.QueueStatus) bool { return q.Blocked > 0 })
	endRow := func(blocked any) {
		if anyBlocked {
			fmt.Fprint(table, "\t", blocked)
		}
		fmt.Fprintln(table)
	}
	fmt.Fprint(table, "QUEUE\tSTATE\tWAITING\tRETRYING\tDEAD\tPOISON HANDLING\tREPLICAS")
	endRow("BLOCKED")
	for _, q := range status.Queues {
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\t%s",
			terminal.Line(q.Name), shownState(q), q.Waiting, q.Retrying, q.Dead, onOrOff(q.PoisonHandling), shownReplicas(q))
		endRow(q.Blocked)
	}
	for _, q := range status.Queues {
		printTrouble(table, q.Name, q.Trouble)
		printUnknown(table, q)
		if q.State != policy.Enabled || len(q.PausedGroups) > 0 || q.Reason != "" && len(q.Trouble) == 0 {
			printState(table, q)
		}
		printRates(table, q)
		printRoles(table, q)
		printBlocked(table, q)
	}
	printTrouble(table, "A sidecar", status.Trouble)
	return table.Flush()
}

func shownState(q operator.QueueStatus) string {
	if q.State == policy.Enabled && len(q.Trouble) > 0 {
		return "in trouble"
	}
	if q.State == policy.Enabled && len(q.PausedGroups) > 0 {
		return operator.PartlyPaused
	}
	if q.State == policy.Enabled && q.Unasked != "" {
		return "unknown"
	}
	return string(q.State)
}

func printState(table io.Writer, q operator.QueueStatus) {
	fmt.Fprintf(table, "\n%s\n", terminal.Line(explain(q)))
	for _, g := range q.PausedGroups {
		fmt.Fprintf(table, "  group %s is paused since %s\n", terminal.Line(strconv.Quote(g.Name)), g.Since.UTC().Format(time.RFC3339))
	}
	for _, r := range q.Replicas {
		fmt.Fprintf(table, "  %s\t%s\tholds %d\t%s\n", terminal.Line(r.ID), terminal.Line(string(r.State)), r.Held, terminal.Line(r.Reason))
	}
}

func printRates(table io.Writer, q operator.QueueStatus) {
	heading := fmt.Sprintf("\n%s is offered at a limited rate, by max_rate or as the app is busy:\n", terminal.Line(q.Name))
	for _, r := range q.Replicas {
		if r.Rate > 0 {
			fmt.Fprintf(table, "%s  %s\t%s a second\n", heading, terminal.Line(r.ID), shownRate(r.Rate))
			heading = ""
		}
	}
}

func printRoles(table io.Writer, q operator.QueueStatus) {
	heading := fmt.Sprintf("\nOne replica works on %s at a time:\n", terminal.Line(q.Name))
	for _, r := range q.Replicas {
		if r.Role != "" {
			fmt.Fprintf(table, "%s  %s\t%s\n", heading, terminal.Line(r.ID), terminal.Line(string(r.Role)))
			heading = ""
		}
	}
}

func printBlocked(table io.Writer, q operator.QueueStatus) {
	if q.Blocked == 0 {
		return
	}
	text := fmt.Sprintf("%s has %s", q.Name, plural(q.Blocked, "blocked message"))
	if q.BlockedConversations > 0 {
		text += ", in " + plural(q.BlockedConversations, "conversation")
	}
	fmt.Fprintf(table, "\n%s\n", terminal.Line(fmt.Sprintf("%s. See why: antidote conversation list %s --blocked", text, shellWord(q.Name))))
}

func explain(q operator.QueueStatus) string {
	if q.State == policy.Enabled && strings.HasPrefix(q.Reason, operator.PartlyPaused) {
		return q.Name + " is " + q.Reason
	}
	text := fmt.Sprintf("%s is %s", q.Name, q.State)
	if q.State != policy.Enabled && q.Since != nil {
		text += " since " + q.Since.UTC().Format(time.RFC3339)
	}
	if q.Actor != "" {
		text += ", by " + q.Actor
	}
	return text + ": " + q.Reason
}

// shownRate keeps about three digits.
func shownRate(rate float64) string {
	if rate >= 100 {
		return strconv.FormatFloat(rate, 'f', 0, 64)
	}
	return strconv.FormatFloat(rate, 'g', 3, 64)
}
