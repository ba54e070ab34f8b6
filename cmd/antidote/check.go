package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration and the broker, and print the permissions needed",
		Long: `Check the configuration, try the broker, and print each queue's retry schedule,
what antidote will create, the permissions that its login needs, the conflicts
that it sees, and what it cannot verify. It changes nothing. It exits 1 if the
broker is not reached, 2 if a queue cannot be guarded, and 0 despite conflicts.`,
		Example: `  antidote check --config antidote.yaml
  antidote check --broker nats://localhost --queue ORDERS.billing --json | jq .permissions`,
	}
	return operatorCommand(cmd, func(s *session) error {
		report, err := s.Check(s.ctx)
		if s.asJSON {
			return cmp.Or(s.json(report), err)
		}
		s.printReport(report)
		return err
	})
}

func (s *session) printReport(report operator.Report) {
	s.list("Broker", cmp.Or(report.BrokerError, "It is reached, and the configuration is valid."))
	creates := slices.Clone(report.Creates)
	var conflicts []string
	for _, q := range report.Queues {
		lines := scheduleLines(q.Schedule)
		if q.Error != "" {
			lines = append(lines, "Error: "+q.Error)
		}
		s.list("Queue "+q.Name, lines...)
		creates = append(creates, q.Creates...)
		for _, conflict := range q.Conflicts {
			conflicts = append(conflicts, q.Name+": "+conflict)
		}
	}
	s.list("Antidote will create", convert(creates, objectLine)...)
	for _, operation := range slices.Sorted(maps.Keys(report.Permissions)) {
		s.list("Permission to "+operation, report.Permissions[operation]...)
	}
	if report.Before != "" {
		s.list("Before the first start", report.Before)
	}
	s.list("Conflicts", conflicts...)
	s.list("Not verified", report.Unverified...)
}

func objectLine(o broker.Object) string { return fmt.Sprintf("%s (%s)", o.Name, o.Kind) }

func scheduleLines(s operator.Schedule) []string {
	disable := map[policy.Mode]string{
		policy.ModePause:   fmt.Sprintf("The queue pauses when %d different messages fail in a row.", s.After),
		policy.ModeDisable: fmt.Sprintf("The queue is disabled after %d failures in a row, or of one message.", s.After),
		policy.ModeOff:     "No run of failures pauses or disables the queue.",
	}[s.QueueDisable]
	if s.Attempts == nil {
		return []string{"A failing message is tried again with no limit.", disable}
	}
	attempts := fmt.Sprintf("Attempts at a failing message: %d", *s.Attempts)
	if s.Cycles > 0 {
		attempts += fmt.Sprintf(", in %d cycles of %d, after waits of %s", s.Cycles+1, *s.AttemptsPerCycle, strings.Join(s.Delays, ", "))
	}
	if s.Cycles > len(s.Delays) {
		attempts += " (the last repeats)"
	}
	return []string{attempts + ".", map[policy.Handling]string{
		policy.HandlingMove:   "Then it moves to the dead letters.",
		policy.HandlingDrop:   "Then it is dropped.",
		policy.HandlingReject: "Then it is returned to its sender, or else dead-lettered.",
		policy.HandlingFault:  "Then it stays first in line, and the queue is disabled.",
	}[s.Then], disable}
}
