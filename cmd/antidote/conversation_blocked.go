package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func (s *session) listBlocked() error {
	list, err := s.Blocked(s.ctx, s.queue, s.id)
	if err != nil {
		return err
	}
	heading := []string{"CONVERSATION", "SINCE", "MESSAGE ID", "ATTEMPTS", "BEHIND IT", "NEXT ATTEMPT", "ERROR"}
	err = printRows(s, list.Conversations, "No such conversation is blocked.", heading, func(b operator.BlockedConversation) []string {
		since, next := "-", "due"
		if !b.Since.IsZero() {
			since = fromNow(b.Since)
		}
		if b.DueAt.After(clock.Now()) {
			next = fromNow(b.DueAt)
		}
		return []string{b.ID, since, terminal.Clip(b.MessageID, maxIDCell), strconv.Itoa(b.Attempts), comma(b.Messages - 1), next, b.Error}
	})
	queue := shellWord(s.queue)
	if list.Total > len(list.Conversations) {
		s.note("These are the first %s of %s, which have %s. For any other: antidote conversation list %s ID --blocked",
			comma(len(list.Conversations)), plural(list.Total, "blocked conversation"), plural(list.Messages, "message"), queue)
	}
	if list.Total > 0 && !s.asJSON {
		s.note("Offer a message now: antidote conversation retry %s ID. Dead-letter it and go on: antidote conversation skip %[1]s ID.", queue)
	}
	return err
}

func conversationRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry QUEUE ID",
		Short: "Offer the first message of a blocked conversation now",
		Long: `End the wait of the message that blocks an ordered conversation. A queue that is
disabled or paused still offers nothing. If no sidecar is working on the queue,
the request is recorded for the next one that does.`,
		Example: `  antidote conversation retry ledger account-7 --broker amqp://localhost`,
	}
	return operatorCommand(cmd, func(s *session) error {
		blocked, err := s.BlockedOne(s.ctx, s.queue, s.id)
		if err != nil {
			return err
		}
		asked, err := s.RetryHead(s.ctx, blocked)
		if asked.Pending {
			return s.result(asked, err, "%s will offer %s without its wait.", nextSidecar(s.queue), asked.MessageID)
		}
		return s.result(asked, err, "%s is due now. It is offered at once, unless %s is paused or disabled.", asked.MessageID, s.queue)
	})
}

func conversationSkipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip QUEUE ID",
		Short: "Dead-letter the first message of a blocked conversation, and go on",
		Long: `Move the message that blocks an ordered conversation to the dead letters, with the
reason "removed", and let the later ones go on without it. It does not end the
conversation. It names the message, and asks. If no sidecar is working on the
queue, the request is recorded for the next one that does.`,
		Example: `  antidote conversation skip ledger account-7 --broker amqp://localhost`,
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	return operatorCommand(cmd, func(s *session) error {
		blocked, err := s.BlockedOne(s.ctx, s.queue, s.id)
		if err == nil && !*yes {
			err = s.confirm(fmt.Sprintf("Dead-letter %s, and let %s of %s go on without it?",
				blocked.MessageID, plural(blocked.Messages-1, "later message"), blocked.ID))
		}
		if err != nil {
			return err
		}
		asked, err := s.SkipHead(s.ctx, blocked)
		if asked.Pending {
			return s.result(asked, err, "%s will dead-letter %s, and go on.", nextSidecar(s.queue), asked.MessageID)
		}
		return s.result(asked, err, "%s goes on. %s is a dead letter, unless it had just succeeded.", asked.ID, asked.MessageID)
	})
}

// nextSidecar begins the sentence about a request that is pending.
func nextSidecar(queue string) string {
	return "The request is recorded, and not yet done. The next sidecar that works on " + queue
}
