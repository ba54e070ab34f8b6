package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

func dlqShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show QUEUE [ID...]",
		Short: "Show dead letters with their attempts, headers and bodies",
		Long: `Show dead letters in full. An ID is that of a dead letter or of its message.
With none, it shows the oldest that the filters pick. It changes nothing.`,
		Example: `  antidote dlq show orders order-22 --broker amqp://localhost
  antidote dlq show orders --reason crashed`,
		Args: arguments(1, unlimitedArgs),
	}
	whole := addWholeFlag(cmd)
	flags := addFilterFlags(cmd)
	return sessionCommand(cmd, func(s *session, ids []string) error {
		filter, err := flags.filter(ids)
		if err != nil {
			return err
		}
		if len(ids) == 0 && !flags.Changed("limit") {
			filter.Limit = 1
		}
		shown := 0
		err = s.List(s.ctx, s.queue, filter, func(d operator.DeadLetter) error {
			if shown++; s.asJSON {
				return s.json(d)
			}
			return s.showMessage(messageView{
				title: "Dead letter " + d.ID, follows: shown > 1, whole: *whole,
				facts: [][]string{
					{"Message id", d.MessageID},
					{"Subject", d.Subject},
					{"Reason", string(d.Reason)},
					{"Died", when(d.DeadAt) + ", by " + d.Replica},
					{"Attempts", strconv.Itoa(d.Attempts)},
				},
				lastError: d.Error, history: d.History, headers: d.Headers, properties: d.Properties, body: d.Body,
			})
		})
		if err == nil && shown == 0 {
			s.noteNoMatch(filter)
		}
		return err
	})
}
