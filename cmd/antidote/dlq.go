package main

import "github.com/spf13/cobra"

// unlimitedArgs is more ids than a command line can hold.
const unlimitedArgs = 1 << 30

func dlqCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "dlq",
		Short: "Look at a queue's dead letters, mend them, send them back or delete them",
		Example: `  antidote dlq groups orders --broker amqp://localhost
  antidote dlq redrive orders --reason exhausted --since 2h`,
	}, dlqListCommand(), dlqShowCommand(), dlqGroupsCommand(), dlqExportCommand(), dlqRedriveCommand(), dlqDeleteCommand())
}
