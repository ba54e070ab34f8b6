package main

import (
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func disableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "disable QUEUE",
		Short: "Stop offering a queue's messages, on every replica",
		Long: `Stop offering a queue's messages on every replica, until "antidote enable".
This lasts over restarts. Producers keep publishing, and messages wait on the
broker.`,
		Example: `  antidote disable orders --reason "database migration" --broker amqp://localhost`,
		Args:    arguments(1, 1),
	}
	reason := cmd.Flags().String("reason", "", "why, for status and the event")
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		result, err := op.Disable(cmd.Context(), args[0], *reason)
		if err != nil {
			return err
		}
		if !result.Changed {
			return out.result(result, result.Queue+" was disabled already, and keeps its first reason.")
		}
		return out.result(result, result.Queue+" is disabled.")
	})
}
