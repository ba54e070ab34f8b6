package main

import "github.com/spf13/cobra"

func dlqCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "dlq",
		Short:   "Work with a queue's dead letters",
		Example: `  antidote dlq export orders --broker amqp://localhost > dead.jsonl`,
	}, dlqExportCommand())
}
