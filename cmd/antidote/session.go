package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

var errInterrupted = errors.New("interrupted")

// session is one run of a command.
type session struct {
	operator.Operator
	cmd         *cobra.Command
	ctx         context.Context
	queue, id   string // the first two arguments, or "" for one that is not given
	asJSON      bool
	screen      terminal.Screen // standard output
	notes       terminal.Screen // standard error
	listErr     error           // the first failure of list, which fails the command
	progressBar progressBar
	disclosed   operator.Disclosed // the messages whose bodies it has printed
}

func newSession(cmd *cobra.Command) *session {
	asJSON, _ := cmd.Flags().GetBool("json")
	s := &session{
		cmd: cmd, ctx: cmd.Context(),
		asJSON: asJSON, screen: terminal.Of(cmd.OutOrStdout()), notes: terminal.Of(cmd.ErrOrStderr()),
	}
	// The usage line says whether the first argument is a queue.
	if _, args, _ := strings.Cut(cmd.Use, " "); strings.HasPrefix(strings.TrimPrefix(args, "["), "QUEUE") {
		s.queue, s.id = cmd.Flags().Arg(0), cmd.Flags().Arg(1)
	}
	return s
}

// queues returns the queue that the command line names, or else those of the configuration.
func (s *session) queues() []string {
	if names := s.cmd.Flags().Args(); len(names) > 0 {
		return names
	}
	return s.Configured
}

// operatorCommand completes a command that acts through the broker.
func operatorCommand(cmd *cobra.Command, act func(*session) error) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	addConfigFlags(cmd, "broker")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		s := newSession(cmd)
		if s.Operator, err = openOperator(cmd); err != nil {
			return err
		}
		defer s.Broker.Close()
		s.Broker.SetClock(s.ctx)
		s.Unmask, _ = cmd.Flags().GetBool(unmaskFlag)
		if err = act(s); !errors.As(err, new(usageError)) && !errors.Is(err, broker.ErrNoQueue) {
			s.Audit(s.ctx, s.queue, operator.Shown, s.disclosed)
		}
		s.warnIfNeverGuarded(err)
		return cmp.Or(s.listErr, err)
	}
	return cmd
}

// walkCommand completes a command that walks through messages. The broker may
// hold them meanwhile, so its output never waits for a pipe.
func walkCommand(cmd *cobra.Command, act func(*session) error) *cobra.Command {
	return operatorCommand(cmd, func(s *session) error {
		finish := s.open()
		switch err := cmp.Or(act(s), finish()); {
		case pipeClosed(err):
			return nil
		case err != nil && s.ctx.Err() != nil && !errors.Is(err, errInterrupted):
			return errInterrupted
		default:
			return err
		}
	})
}

// pipeClosed reports whether the output's pipe has closed. A broken connection's EPIPE is no PathError.
func pipeClosed(err error) bool {
	failed, ok := errors.AsType[*fs.PathError](err)
	return ok && errors.Is(failed, syscall.EPIPE)
}

// open sets up the spool for a pipe, or the progress bar for a terminal. finish waits
// for the output to be read, or removes the bar.
func (s *session) open() (finish func() error) {
	switch {
	case s.screen.IsPipe():
		// Killed by `| head`, a scan would leave RabbitMQ's dead letters out of order.
		signal.Ignore(syscall.SIGPIPE)
		spool := terminal.NewSpool(s.screen.To)
		s.screen.To = spool
		return func() error { return spool.Close(s.ctx) }
	case s.notes.Width > 0:
		bar := &s.progressBar
		bar.to, s.Progress, s.notes.To = s.notes.To, bar.report, besideBar{bar, s.notes.To}
		if s.screen.Width > 0 {
			s.screen.To = besideBar{bar, s.screen.To}
		}
	}
	return func() error { s.progressBar.hide(); return nil }
}

// note prints a hint for a person on standard error, where a program that reads the output will not meet it.
func (s *session) note(format string, args ...any) { _ = s.notes.Say(terminal.Faint, format, args...) }

// confirm asks a question, and returns nil if the answer is yes.
func (s *session) confirm(question string) error {
	s.progressBar.hide()
	fmt.Fprint(s.notes.To, terminal.Line(question), " [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.cmd.InOrStdin()).ReadString('\n')
		typed <- line
	}()
	select {
	case line := <-typed:
		if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
			return nil
		} else if line != "" {
			return errors.New("nothing was changed")
		}
		fmt.Fprintln(s.notes.To)
		return usagef("no answer came, so nothing was changed; give --yes to go ahead without the question")
	case <-s.ctx.Done():
		fmt.Fprintln(s.notes.To)
		return fmt.Errorf("%w; nothing was changed", errInterrupted)
	}
}

// json prints one line.
func (s *session) json(value any) error {
	encoder := json.NewEncoder(terminal.Writer(s.screen.To))
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// result prints an action's value for a program, or one line for a person. If the
// action failed, it only returns that error.
func (s *session) result(value any, err error, format string, args ...any) error {
	switch {
	case err != nil:
		return err
	case s.asJSON:
		return s.json(value)
	}
	return s.screen.Say(terminal.Plain, format, args...)
}

// list prints a heading and its items, or nothing if there are none.
func (s *session) list(heading string, items ...string) {
	if len(items) == 0 {
		return
	}
	s.listErr = cmp.Or(s.listErr, s.screen.Say(terminal.Bold, "%s", heading))
	for _, item := range items {
		s.listErr = cmp.Or(s.listErr, s.screen.Say(terminal.Plain, "  %s", item))
	}
	s.listErr = cmp.Or(s.listErr, s.screen.Say(terminal.Plain, ""))
}

// jsonLines prints each value as one line of JSON.
func jsonLines[T any](s *session, values []T) error {
	for _, value := range values {
		if err := s.json(value); err != nil {
			return err
		}
	}
	return nil
}

// printRows prints a list: as JSON Lines, or as a table, or the text for none.
func printRows[T any](s *session, rows []T, none string, heading []string, cells func(T) []string) error {
	switch {
	case s.asJSON:
		return jsonLines(s, rows)
	case len(rows) == 0:
		return s.screen.Say(terminal.Plain, "%s", none)
	}
	return s.screen.Table(heading, convert(rows, cells))
}

// convert returns what f makes of each value.
func convert[From, To any](values []From, f func(From) To) (converted []To) {
	for _, value := range values {
		converted = append(converted, f(value))
	}
	return converted
}

func comma(n int) string { return humanize.Comma(int64(n)) }

// fromNow words a stored time as "3 minutes ago" or "3 minutes from now", by the broker's clock.
func fromNow(at time.Time) string { return humanize.RelTime(at, clock.Now(), "ago", "from now") }

// plural counts things whose plural ends in s.
func plural(n int, thing string) string { return comma(n) + " " + english.PluralWord(n, thing, "") }
