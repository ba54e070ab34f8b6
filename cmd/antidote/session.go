package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

var errInterrupted = errors.New("interrupted")

// session is one run of a command that walks through messages. The broker may
// hold them meanwhile, so its output never waits for a pipe.
type session struct {
	operator.Operator
	output
	ctx         context.Context
	queue       string
	screen      terminal.Screen // standard output, like output
	notes       terminal.Screen // standard error
	answer      io.Reader
	progressBar *progressBar
}

// sessionCommand completes a command whose first argument is a queue. It passes on the others.
func sessionCommand(cmd *cobra.Command, act func(s *session, args []string) error) *cobra.Command {
	return operatorCommand(cmd, func(op operator.Operator, out output, args []string) error {
		s := &session{
			Operator: op, output: out, ctx: cmd.Context(), queue: args[0],
			screen: terminal.Of(out.Writer), notes: terminal.Of(cmd.ErrOrStderr()), answer: cmd.InOrStdin(),
		}
		finish := s.open()
		err := act(s, args[1:])
		switch err = cmp.Or(err, finish()); {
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
	s.progressBar, finish = &progressBar{to: s.notes.To}, func() error { return nil }
	switch {
	case s.screen.IsPipe():
		// Killed by `| head`, a scan would leave RabbitMQ's dead letters out of order.
		signal.Ignore(syscall.SIGPIPE)
		spool := terminal.NewSpool(s.screen.To)
		s.screen.To, finish = spool, func() error { return spool.Close(s.ctx) }
	case s.notes.Width > 0:
		var drawing sync.WaitGroup
		stop := make(chan struct{})
		drawing.Go(func() { s.progressBar.run(stop) })
		finish = func() error { close(stop); drawing.Wait(); return nil }
		s.Progress, s.notes.To = s.progressBar.report, s.progressBar.sharing(s.notes.To)
		if s.screen.Width > 0 {
			s.screen.To = s.progressBar.sharing(s.screen.To)
		}
	}
	s.Writer = terminal.Writer(s.screen.To)
	return finish
}

// note prints a hint for a person on standard error, where a program that reads the output will not meet it.
func (s *session) note(format string, args ...any) { _ = s.notes.Say(terminal.Faint, format, args...) }

// confirm asks a question, and returns nil if the answer is yes.
func (s *session) confirm(question string) error {
	s.progressBar.hide()
	fmt.Fprint(s.notes.To, terminal.Line(question), " [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.answer).ReadString('\n')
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
