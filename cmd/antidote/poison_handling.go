package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func poisonHandlingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "poison-handling QUEUE on|off",
		Short: "Switch queue disable on or off, on every replica",
		Long: `Say whether a run of failures may pause or disable a queue. It applies to every
replica without a restart, and lasts over restarts. Off ends a pause, but a
disabled queue stays disabled. Retries and dead letters go on either way.`,
		Example: `  antidote poison-handling orders off --broker amqp://localhost`,
		Args:    arguments(2, 2),
	}
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		on := strings.EqualFold(args[1], "on")
		if !on && !strings.EqualFold(args[1], "off") {
			return usagef("want on or off after the queue's name")
		}
		result, err := op.SetPoisonHandling(cmd.Context(), args[0], on)
		if err != nil {
			return err
		}
		return out.result(result, fmt.Sprintf("Poison handling is %s for %s.", onOrOff(on), result.Queue))
	})
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
