package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func dlqGroupsCommand() *cobra.Command {
	return groupsCommand(&cobra.Command{
		Use:   "groups QUEUE",
		Short: "Count a queue's dead letters by what they have in common",
		Long: `Count a queue's dead letters by their error, with ids and counts shown as #, or
by something else. The largest group comes first. Each can be picked, in this
and the other dlq commands, with the flag of the same name. It changes nothing.`,
		Example: `  antidote dlq groups orders --broker amqp://localhost
  antidote dlq groups orders --by header:tenant --since 1d`,
	})
}

// groupsCommand completes a command that counts dead letters or retries by group.
func groupsCommand(cmd *cobra.Command) *cobra.Command {
	byText := cmd.Flags().String("by", string(operator.ByError), "error, reason, subject, replica or header:NAME")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"error", "reason", "subject", "replica", "header:"}, cobra.ShellCompDirectiveNoFileComp))
	addFilterFlags(cmd)
	return walkCommand(cmd, func(s *session) error {
		by, byErr := operator.ParseGrouping(*byText)
		filter, err := s.filter()
		if err = cmp.Or(byErr, err); err != nil {
			return err
		}
		summary, err := s.Summarize(s.ctx, s.queue, filter, by)
		if err != nil && !errors.Is(err, operator.ErrUndecodable) {
			return err
		}
		return cmp.Or(s.printGroups(summary, by, filter), err)
	})
}

func (s *session) printGroups(summary operator.Summary, by operator.Grouping, filter operator.Filter) error {
	if s.asJSON {
		defer s.noteOthers(summary, len(summary.Groups))
		return jsonLines(s, summary.Groups)
	}
	if summary.Total == 0 {
		s.noteNoMatch(filter)
		return nil
	}
	most := len(summary.Groups)
	if s.screen.Width > 0 {
		most = terminalPage
	}
	err := s.groupTable(s.screen, summary, by, most)
	s.note("%s in all. See one of the largest group: antidote %s show %s %s",
		comma(summary.Total), wordsOf(s.cmd).command, shellWord(s.queue), flagFor(by, summary.Groups[0].Key))
	return err
}

// groupTable prints the largest groups. It leaves keys whole, so that they can be copied into a flag.
func (s *session) groupTable(to terminal.Screen, summary operator.Summary, by operator.Grouping, most int) error {
	var rows [][]string
	heading, times := []string{"COUNT", "FIRST", "LAST"}, func(g operator.Group) (string, string) { return fromNow(g.First), fromNow(g.Last) }
	if scopeOf(s.cmd) == operator.Retries {
		heading, times = []string{"COUNT", "NEXT DUE", "LAST DUE"}, retryGroupCells
	}
	for _, g := range summary.Groups[:min(most, len(summary.Groups))] {
		first, last := times(g)
		rows = append(rows, []string{comma(g.Count), first, last, cmp.Or(g.Key, "(none)")})
	}
	defer s.noteOthers(summary, len(rows))
	return to.Table(append(heading, strings.ToUpper(string(by))), rows)
}

func (s *session) noteOthers(summary operator.Summary, shown int) {
	others := summary.Others
	for _, g := range summary.Groups[shown:] {
		others += g.Count
	}
	if others > 0 {
		s.note("Other groups hold %s.", wordsOf(s.cmd).count(others))
	}
}
