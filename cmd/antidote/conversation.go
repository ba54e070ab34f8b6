package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func conversationCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "conversation",
		Short:   "End, reopen and list a queue's conversations",
		Example: `  antidote conversation end orders cart-17 --code 500 --description "cannot be billed" --config antidote.yaml`,
	}, conversationEndCommand(), conversationReopenCommand(), conversationListCommand())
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
		Args:    arguments(2, 2),
	}
	var fault policy.Fault
	cmd.Flags().IntVar(&fault.Code, "code", policy.DefaultCode, "the error's code, a positive number")
	cmd.Flags().StringVar(&fault.Description, "description", "", "the error in words, for the sender; up to 3,000 characters")
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		ended, err := op.EndConversation(cmd.Context(), args[0], args[1], fault)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("%s has ended with code %d.", ended.ID, ended.Code)
		if !ended.Changed {
			text = fmt.Sprintf("%s had ended already, and keeps its code %d.", ended.ID, ended.Code)
		}
		if ended.DeadLettered == nil {
			return out.result(ended, text+" This configuration has no conversation_header, so its messages are left to sidecars that have one.")
		}
		return out.result(ended, fmt.Sprintf("%s Dead-lettered from first in line: %d. Any others follow as they come up.", text, *ended.DeadLettered))
	})
}

func conversationReopenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reopen QUEUE ID",
		Short: "Undo the end of a conversation",
		Long: `Let a conversation's messages be offered again. Those that were dead-lettered
meanwhile stay so until "antidote dlq redrive" sends them back.`,
		Example: `  antidote conversation reopen orders cart-17 --broker amqp://localhost`,
		Args:    arguments(2, 2),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		reopened, err := op.ReopenConversation(cmd.Context(), args[0], args[1])
		if err != nil {
			return err
		}
		if !reopened.Changed {
			return out.result(reopened, fmt.Sprintf("%s had not ended. See those that have: antidote conversation list %s", reopened.ID, shellWord(reopened.Queue)))
		}
		return out.result(reopened, reopened.ID+" is open again. Its dead letters stay until you redrive them.")
	})
}

func conversationListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list QUEUE [ID]",
		Short:   "Show a queue's ended conversations",
		Example: `  antidote conversation list orders --broker amqp://localhost`,
		Args:    arguments(1, 2),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		args = append(args, "")
		all, err := op.Conversations(cmd.Context(), args[0], args[1])
		if err != nil {
			return err
		}
		heading := []string{"CONVERSATION", "CODE", "ENDED", "BY", "FORGOTTEN", "SENDER TOLD", "DESCRIPTION"}
		return printRows(out, all, "No such conversation has ended.", heading, func(c operator.Conversation) []string {
			told := map[bool]string{true: "yes", false: "no"}[c.Notified]
			return []string{c.ID, fmt.Sprint(c.Code), humanize.Time(c.Time), c.Actor, humanize.Time(c.Expires), told, c.Description}
		})
	})
}
