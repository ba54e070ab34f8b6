package main

import (
	"cmp"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func dlqListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list QUEUE",
		Short: "List a queue's dead letters",
		Long: `List a queue's dead letters, oldest first. It removes and reorders none. On a
terminal it shows 20, unless --limit says otherwise. With --json it prints the
lines of "antidote dlq export".`,
		Example: `  antidote dlq list orders --broker amqp://localhost
  antidote dlq list orders --since 2h --search acme --limit 100`,
		Args: arguments(1, 1),
	}
	flags := addFilterFlags(cmd)
	offset := cmd.Flags().Int("offset", 0, "pass over this many first")
	return sessionCommand(cmd, func(s *session, _ []string) error {
		filter, err := flags.filter(nil)
		if err != nil {
			return err
		}
		if filter.Offset = *offset; s.asJSON {
			return s.List(s.ctx, s.queue, filter, func(d operator.DeadLetter) error { return s.json(d) })
		}
		page, rest := s.newPage(cmd, filter.Limit, "ID", "DIED", "REASON", "MESSAGE ID", "ERROR"), filter
		rest.Limit = min(filter.Limit, 0)
		err = s.List(s.ctx, s.queue, rest, func(d operator.DeadLetter) error {
			if page.full() {
				s.note("There are more: add --offset %d, or --limit 0 for all. `antidote dlq groups %s` counts them.", filter.Offset+page.count, shellWord(s.queue))
				return operator.Enough
			}
			return page.add(d.ID, humanize.Time(d.DeadAt), string(d.Reason), terminal.Clip(d.MessageID, maxIDCell), terminal.Clip(d.Error, maxTextCell))
		})
		if err == nil && page.count == 0 {
			s.noteNoMatch(filter)
		}
		return cmp.Or(page.flush(), err)
	})
}

func (s *session) noteNoMatch(f operator.Filter) {
	_, byError := f.Groups[operator.ByError]
	switch f.Limit = 0; {
	case byError:
		s.note("No dead letter of %s matches. --error takes a whole group from `antidote dlq groups`; for a part of the text, use --search.", s.queue)
	case narrows(f) || f.Offset > 0:
		s.note("No dead letter of %s matches. `antidote dlq groups %s` shows what there is.", s.queue, shellWord(s.queue))
	default:
		s.note("%s has no dead letters.", s.queue)
	}
}
