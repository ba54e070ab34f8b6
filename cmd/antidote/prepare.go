package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func prepareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prepare [QUEUE]",
		Short: "Create a queue's streams for a login that may not",
		Long: `Create what antidote keeps for a queue, or for each that the configuration names,
and apply the storage settings. On NATS, a login with only the permissions that
check prints cannot do that, so run this first with one that can. The first run
moves the queue's state to a stream of its own, and refuses while a sidecar guards it.`,
		Example: `  antidote prepare --config antidote.yaml --broker nats://admin:secret@localhost`,
		Args:    arguments(0, 1),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, names []string) error {
		if len(names) == 0 {
			names = op.Configured
		}
		if len(names) == 0 {
			return usagef("name a queue, or list some by name in the configuration")
		}
		for _, name := range names {
			if err := op.Prepare(cmd.Context(), name); err != nil {
				return err
			}
		}
		if out.asJSON {
			return out.json(map[string][]string{"prepared": names})
		}
		page := listPrinter{out: out}
		page.list(fmt.Sprintf("Queues prepared: %d", len(names)), names...)
		return page.err
	})
}
