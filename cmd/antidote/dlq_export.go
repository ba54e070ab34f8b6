package main

import (
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// editableRecord is an edit, with what helps a person or jq to pick it out.
type editableRecord struct {
	MessageID string        `json:"message_id"`
	Reason    policy.Reason `json:"reason"`
	Error     string        `json:"error"`
	operator.Edit
}

func dlqExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export QUEUE [ID...]",
		Short: "Print a queue's dead letters in full, as JSON Lines",
		Long: `Print a queue's dead letters, oldest first, one JSON object on each line: the
message, why it failed and the history of its attempts. It removes and reorders
none. The output holds message bodies and the app's replies.

With --editable the lines are shorter, and a body is JSON or text where it can
be. Correct them, and send them back with "antidote dlq redrive --from".`,
		Example: `  antidote dlq export orders --broker amqp://localhost > dead.jsonl
  antidote dlq export orders --config antidote.yaml | jq -r '[.message_id, .reason, .error] | @tsv'
  antidote dlq export orders order-22 --editable | jq '.body_json.cents = 1200' > mended.json`,
		Args: arguments(1, unlimitedArgs),
	}
	editable := cmd.Flags().Bool("editable", false, "print bodies as body_json or body_text, and leave out the history")
	flags := addFilterFlags(cmd)
	return sessionCommand(cmd, func(s *session, ids []string) error {
		filter, err := flags.filter(ids)
		if err != nil {
			return err
		}
		return s.List(s.ctx, s.queue, filter, func(d operator.DeadLetter) error {
			if *editable {
				return s.json(editableRecord{MessageID: d.MessageID, Reason: d.Reason, Error: d.Error, Edit: d.Editable()})
			}
			return s.json(d)
		})
	})
}
