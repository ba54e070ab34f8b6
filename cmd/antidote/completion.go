package main

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// completionTimeout is how long a press of Tab waits for the broker.
const completionTimeout = 2 * time.Second

// addCompletion completes the arguments that each command's usage line names:
// QUEUE, and choices such as on|off. None is a file.
func addCompletion(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		addCompletion(child)
	}
	if cmd.HasSubCommands() || cmd.ValidArgsFunction != nil {
		return
	}
	wanted := strings.Fields(cmd.Use)[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		switch n := len(args); {
		case n >= len(wanted):
		case strings.Trim(wanted[n], "[]") == "QUEUE":
			words = queueNames(cmd)
		case strings.Contains(wanted[n], "|"):
			words = strings.Split(wanted[n], "|")
		}
		unfit := func(word string) bool { return !strings.HasPrefix(word, typed) || terminal.Line(word) != word }
		return slices.DeleteFunc(words, unfit), cobra.ShellCompDirectiveNoFileComp
	}
}

// queueNames returns the queues that antidote knows. It prints no error, which would garble the prompt.
func queueNames(cmd *cobra.Command) (names []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetErr(io.Discard)
	_ = withOperator(cmd, func(op operator.Operator) (err error) {
		names, err = op.Queues(ctx)
		return err
	})
	return names
}
