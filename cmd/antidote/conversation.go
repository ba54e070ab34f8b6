package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func conversationCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "conversation",
		Short:   "End, reopen, list and unblock a queue's conversations",
		Example: `  antidote conversation end orders cart-17 --code 500 --description "cannot be billed" --config antidote.yaml`,
	}, conversationEndCommand(), conversationReopenCommand(), conversationListCommand(), conversationRetryCommand(), conversationSkipCommand())
}

func conversationEndCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "end QUEUE ID",
		Short: "End a conversation with an error, and tell its sender",
		Long: `End the conversation whose conversation_header has the value ID. No replica offers
its messages any more: those first in line are dead-lettered at once, and the
others as they come up. With the first of them, the sender gets a notice.
Give it the sidecars' configuration, which says where notices may go.`,
		Example: `  antidote conversation end orders cart-17 --code 500 --description "cannot be billed" --config antidote.yaml`,
	}
	var fault policy.Fault
	cmd.Flags().IntVar(&fault.Code, "code", policy.DefaultCode, "the error's code, a positive number")
	cmd.Flags().StringVar(&fault.Description, "description", "", "the error in words, for the sender; up to 3,000 characters")
	exact := cmd.Flags().Bool("exact", false, "the ID is meant with the spaces at its ends")
	return operatorCommand(cmd, func(s *session) error {
		if err := operator.CheckPastedID(s.id); err != nil && !*exact {
			return fmt.Errorf("%w; leave that out, or add --exact", err)
		}
		ended, err := s.EndConversation(s.ctx, s.queue, s.id, fault)
		text := fmt.Sprintf("%s has ended with code %d.", ended.ID, ended.Code)
		if !ended.Changed {
			text = fmt.Sprintf("%s had ended already, and keeps its code %d.", ended.ID, ended.Code)
		}
		if ended.Unverified {
			return s.result(ended, err, "%s No sidecar has said that %s has a conversation_header, and without one this stops nothing.", text, s.queue)
		}
		if ended.DeadLettered == nil {
			return s.result(ended, err, "%s Its messages are left to sidecars, which dead-letter them as they come up.", text)
		}
		return s.result(ended, err, "%s Dead-lettered from first in line: %d. Any others follow as they come up.", text, *ended.DeadLettered)
	})
}

func conversationListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list QUEUE [ID]",
		Short: "Show a queue's ended conversations, or its blocked ones",
		Long: `Show a queue's ended conversations, oldest first. With --blocked, show instead the
conversations of an ordered queue whose messages wait for the first of them.`,
		Example: `  antidote conversation list orders --broker amqp://localhost
  antidote conversation list ledger --blocked`,
	}
	blocked := cmd.Flags().Bool("blocked", false, "show the blocked conversations of an ordered queue")
	addUnmaskFlag(cmd)
	return operatorCommand(cmd, func(s *session) error {
		if *blocked {
			return s.listBlocked()
		}
		all, err := s.Conversations(s.ctx, s.queue, s.id)
		if err != nil {
			return err
		}
		heading := []string{"CONVERSATION", "CODE", "ENDED", "BY", "FORGOTTEN", "SENDER TOLD", "DESCRIPTION"}
		return printRows(s, all, "No such conversation has ended.", heading, func(c operator.Conversation) []string {
			told := map[bool]string{true: "yes", false: "no"}[c.Notified]
			forgotten := fromNow(c.Expires)
			if c.Kept {
				forgotten = "not while it has dead letters"
			}
			return []string{c.ID, fmt.Sprint(c.Code), fromNow(c.Time), c.Actor, forgotten, told, c.Description}
		})
	})
}
