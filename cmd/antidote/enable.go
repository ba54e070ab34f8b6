package main

import (
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func enableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enable QUEUE",
		Short: "Offer a disabled or paused queue's messages again",
		Long: `Offer a queue's messages again, on every replica. It also ends their pauses
and clears their counts of failures. The messages that stopped the queue are
offered first, so fix their cause before you enable it.`,
		Example: `  antidote enable orders --broker amqp://localhost`,
		Args:    arguments(1, 1),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		result, err := op.Enable(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if !result.Changed {
			return out.result(result, result.Queue+" was not disabled; any pause has ended.")
		}
		return out.result(result, result.Queue+" is enabled.")
	})
}
