package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove QUEUE ID",
		Short: "Move a message that is first in line to the dead letters",
		Long: `Move a message that "antidote peek" shows to the dead letters, with the reason
"removed". The others keep their order. ID is the one that peek shows, or the
message's own if no other in line has it. "antidote dlq redrive" sends it back.`,
		Example: `  antidote remove orders order-22 --broker amqp://localhost`,
		Args:    arguments(2, 2),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		removed, err := op.Remove(cmd.Context(), args[0], args[1])
		if err != nil {
			return err
		}
		return out.result(removed, fmt.Sprintf("%s is now the dead letter %s. If the queue is disabled: antidote enable %s",
			removed.MessageID, removed.ID, shellWord(removed.Queue)))
	})
}
