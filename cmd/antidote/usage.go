package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// No error in this file repeats an argument, which may be a URL with a password.

// usageError is a mistake in the command line or the configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// arguments accepts from least to most arguments.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		for _, arg := range args {
			if strings.Contains(arg, "://") && (strings.Contains(arg, "@") || len(args) > most) {
				return usagef("a URL goes after its flag, such as --broker")
			}
		}
		switch {
		case len(args) < least:
			return usagef("too few arguments; want %s", cmd.UseLine())
		case len(args) > most:
			return usagef("too many arguments; want %s", cmd.UseLine())
		default:
			return nil
		}
	}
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
