package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
)

// No error in this file repeats an argument, which may be a URL with a password.

// usageError is a mistake in the command line or the configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// addArguments makes each command check and complete the arguments that its usage line names.
func addArguments(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		addArguments(child)
	}
	if !cmd.HasSubCommands() {
		cmd.Args, cmd.ValidArgsFunction = checkArguments, completeArgument
	}
}

// checkArguments refuses too few or too many. An argument in [ ] may be left out, and one with ... repeated.
func checkArguments(cmd *cobra.Command, args []string) error {
	named := len(strings.Fields(cmd.Use)) - 1
	tooMany := len(args) > named && !strings.Contains(cmd.Use, "...")
	for _, arg := range args {
		if strings.Contains(arg, "://") && (strings.Contains(arg, "@") || tooMany) {
			return usagef("a URL goes after its flag, such as --broker")
		}
	}
	switch {
	case len(args) < named-strings.Count(cmd.Use, "["):
		return usagef("too few arguments; want %s", cmd.UseLine())
	case tooMany:
		return usagef("too many arguments; want %s", cmd.UseLine())
	}
	return nil
}

// group makes cmd hold other commands. By itself it prints its help, and a
// word that names none of them is bad usage.
func group(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(commands...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = cobra.ArbitraryArgs
	// The flags of a mistyped command must not hide the mistake.
	cmd.FParseErrWhitelist.UnknownFlags = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			cmd.SetOut(cmd.ErrOrStderr())
			_ = cmd.Help()
			return usagef("name a command")
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return usagef("unknown command; did you mean %s?", strings.Join(near, " or "))
		}
		return usagef("unknown command")
	}
	return cmd
}

// completionTimeout is how long a press of Tab waits for the broker.
const completionTimeout = 2 * time.Second

// completeArgument completes QUEUE, and choices such as on|off. No argument is a file.
func completeArgument(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	switch wanted, n := strings.Fields(cmd.Use)[1:], len(args); {
	case n >= len(wanted):
	case strings.Trim(wanted[n], "[]") == "QUEUE":
		words = queueNames(cmd)
	case strings.Contains(wanted[n], "|"):
		words = strings.Split(wanted[n], "|")
	}
	unfit := func(word string) bool { return !strings.HasPrefix(word, typed) || terminal.Line(word) != word }
	return slices.DeleteFunc(words, unfit), cobra.ShellCompDirectiveNoFileComp
}

// queueNames returns the queues that antidote knows. It prints no error, which would garble the prompt.
func queueNames(cmd *cobra.Command) []string {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetErr(io.Discard)
	op, err := openOperator(cmd)
	if err != nil {
		return nil
	}
	defer op.Broker.Close()
	names, _ := op.Queues(ctx)
	return names
}
