package main

import (
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func dlqExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export QUEUE",
		Short: "Print a queue's dead letters in full, as JSON Lines",
		Long: `Print a queue's dead letters, oldest first, one JSON object on each line: the
message, why it failed and the history of its attempts. It removes and reorders
none. The output holds message bodies and the app's replies.`,
		Example: `  antidote dlq export orders --broker amqp://localhost > dead.jsonl
  antidote dlq export orders --config antidote.yaml | jq -r '[.message_id, .reason, .error] | @tsv'`,
		Args: arguments(1, 1),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		return op.List(cmd.Context(), args[0], operator.Filter{}, func(letter operator.DeadLetter) error { return out.json(letter) })
	})
}
