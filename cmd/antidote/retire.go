package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func retireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire QUEUE",
		Short: "Delete what antidote created for a queue",
		Long: `Delete what antidote created on the broker for a queue, and forget its switches and
ended conversations. The queue itself and the audit log stay. It refuses while a
sidecar guards the queue or cannot be asked, or a message is retrying, first in
line or dead.`,
		Example: `  antidote retire orders --broker amqp://localhost`,
		Args:    arguments(1, 1),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		retired, err := op.Retire(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if out.asJSON {
			return out.json(retired)
		}
		page := listPrinter{out: out}
		page.list("Deleted", objectLines(retired.Deleted)...)
		if len(retired.Kept) > 0 {
			page.list("Kept", append(objectLines(retired.Kept), retired.Why)...)
		} else {
			page.list(fmt.Sprintf("%s is retired.", retired.Queue), "The queue itself and the audit log stay.")
		}
		return page.err
	})
}
