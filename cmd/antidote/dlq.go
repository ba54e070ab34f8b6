package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

func dlqCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "dlq",
		Short: "Look at a queue's dead letters, mend them, send them back or delete them",
		Example: `  antidote dlq groups orders --broker amqp://localhost
  antidote dlq redrive orders --reason exhausted --since 2h`,
	}, dlqListCommand(), dlqShowCommand(), dlqGroupsCommand(), dlqExportCommand(), dlqRedriveCommand(), dlqDeleteCommand(), dlqImportCommand())
}

func dlqListCommand() *cobra.Command {
	return listCommand(&cobra.Command{
		Use:   "list QUEUE",
		Short: "List a queue's dead letters",
		Long: `List a queue's dead letters, oldest first. It removes and reorders none. On a
terminal it shows 20, unless --limit says otherwise. With --json it prints the
lines of "antidote dlq export", but masked.`,
		Example: `  antidote dlq list orders --broker amqp://localhost
  antidote dlq list orders --since 2h --search acme --limit 100`,
	}, (*session).List, []string{"ID", "DIED", "REASON", "MESSAGE ID", "ERROR"}, func(d operator.DeadLetter) []string {
		return []string{d.ID, fromNow(d.DeadAt), string(d.Reason), terminal.Clip(d.MessageID, maxIDCell), terminal.Clip(d.Error, maxTextCell)}
	})
}

func dlqShowCommand() *cobra.Command {
	return showCommand(&cobra.Command{
		Use:   "show QUEUE [ID...]",
		Short: "Show dead letters with their attempts, headers and bodies",
		Long: `Show dead letters in full. An ID is that of a dead letter or of its message.
With none, it shows the oldest that the filters pick. It changes nothing.`,
		Example: `  antidote dlq show orders order-22 --broker amqp://localhost
  antidote dlq show orders --reason crashed`,
	}, (*session).List, func(d operator.DeadLetter) messageView {
		return messageView{
			id: d.ID, title: "Dead letter " + d.ID,
			facts: append(identity(d.MessageID, d.Subject, d.Conversation), [][]string{
				{"Reason", string(d.Reason)},
				{"Evidence", d.Evidence},
				{"Died", moment(d.DeadAt) + ", by " + d.Replica},
				{"Attempts", strconv.Itoa(d.Attempts)},
			}...),
			lastError: d.Error, history: d.History, headers: d.Headers, properties: d.Properties, body: d.Body,
		}
	})
}

// editableRecord is an edit, with what helps a person or jq to pick it out.
type editableRecord struct {
	MessageID    string        `json:"message_id"`
	Reason       policy.Reason `json:"reason"`
	Error        string        `json:"error"`
	Conversation string        `json:"conversation,omitzero"`
	operator.Edit
}

func dlqExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export QUEUE [ID...]",
		Short: "Print a queue's dead letters in full, as JSON Lines",
		Long: `Print a queue's dead letters, oldest first, one JSON object on each line: the
message, why it failed and the history of its attempts. It removes and reorders
none. The output holds message bodies and the app's replies, with nothing masked,
and the audit log records who asked for it.

With --editable the lines are shorter, and a body is JSON or text where it can
be. Correct them, and send them back with "antidote dlq redrive --from".`,
		Example: `  antidote dlq export orders --broker amqp://localhost > dead.jsonl
  antidote dlq export orders --config antidote.yaml | jq -r '[.message_id, .reason, .error] | @tsv'
  antidote dlq export orders order-22 --editable | jq '.body_json.cents = 1200' > mended.json`,
	}
	editable := cmd.Flags().Bool("editable", false, "print bodies as body_json or body_text, and leave out the history")
	addFilterFlags(cmd)
	return walkCommand(cmd, func(s *session) error {
		filter, err := s.filter()
		if err != nil {
			return err
		}
		return s.Export(s.ctx, s.queue, filter, func(d operator.DeadLetter) error {
			if *editable {
				return s.json(editableRecord{MessageID: d.MessageID, Reason: d.Reason, Error: d.Error, Conversation: d.Conversation, Edit: d.Editable()})
			}
			return s.json(d)
		})
	})
}
