package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/clock"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// scopeKey is the annotation of a command that holds its [operator.Scope].
const scopeKey = "scope"

func scopeOf(cmd *cobra.Command) operator.Scope { return operator.Scope(cmd.Annotations[scopeKey]) }

// ofRetries makes the parts that a command shares with the dlq commands work on retries.
func ofRetries(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{scopeKey: string(operator.Retries)}
	return cmd
}

// retryReasons are the reasons for which a message can be a retry.
var retryReasons = append([]string{string(operator.ReasonFailed), string(operator.ReasonRedriven)},
	convert(slices.Sorted(maps.Keys(sparedWords)), func(s policy.Spare) string { return string(s) })...)

// retryFilterUsage replaces the help of the filters that mean something else for a retry.
var retryFilterUsage = map[string]string{
	"error":   "only the group of this error `text`, as retry groups shows it",
	"replica": "only those that last failed on this `replica`",
	"since":   "only those that last failed since this `time`: an age such as 2h, or 2026-03-02T09:00",
	"until":   "only those that last failed before this `time`",
	"limit":   "at most this many, in the order of retry list; 0 is no limit",
}

func retryCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "retry",
		Short: "Look at the messages that wait for a retry, hurry them or dead-letter them",
		Example: `  antidote retry groups orders --broker amqp://localhost
  antidote retry now orders --header tenant=acme`,
	}, retryListCommand(), retryShowCommand(), retryGroupsCommand(), retryNowCommand(), retryRemoveCommand())
}

func retryListCommand() *cobra.Command {
	return listCommand(ofRetries(&cobra.Command{
		Use:   "list QUEUE",
		Short: "List the messages that wait for a retry",
		Long: `List the messages that wait out a delay, and then those that are due: until when
each waits, why, and its last error. It changes none, and holds none up. On a
terminal it shows 20, unless --limit says otherwise.

A retry that comes within 3 s waits in a sidecar's memory, and is not listed.`,
		Example: `  antidote retry list orders --broker amqp://localhost
  antidote retry list orders --reason group_paused --limit 100`,
	}), (*session).ListRetries, []string{"ID", "DUE", "REASON", "ATTEMPTS", "MESSAGE ID", "ERROR"}, func(w operator.Waiting) []string {
		return []string{
			w.ID, dueWords(broker.Place(w.Place), w.DueAt), string(w.Reason), strconv.Itoa(w.Attempts),
			terminal.Clip(w.MessageID, maxIDCell), terminal.Clip(w.Error, maxTextCell),
		}
	})
}

// dueWords says when a message is due, in a word or three.
func dueWords(place broker.Place, at time.Time) string {
	if place == broker.PlaceReady || clock.Until(at) < time.Second {
		return "due"
	}
	return fromNow(at)
}

// whyItWaits puts the reason of a retry in words.
func whyItWaits(reason policy.Reason) string {
	switch reason {
	case operator.ReasonFailed:
		return "failed: it has attempts left"
	case operator.ReasonRedriven:
		return "redriven: it is back from the dead letters"
	default:
		return string(reason) + ": spared, as " + cmp.Or(sparedWords[policy.Spare(reason)], "a later version knows why")
	}
}

func moment(at time.Time) string {
	return fmt.Sprintf("%s (%s)", fromNow(at), at.UTC().Format(time.RFC3339))
}

func retryShowCommand() *cobra.Command {
	return showCommand(ofRetries(&cobra.Command{
		Use:   "show QUEUE [ID...]",
		Short: "Show retries with their attempts, headers and bodies",
		Long: `Show messages that wait for a retry in full. An ID is one that "antidote retry list"
shows, or the message's own. With none, it shows the first that the filters pick.
It changes nothing.`,
		Example: `  antidote retry show orders order-22 --broker amqp://localhost
  antidote retry show orders --reason no_evidence`,
	}), (*session).ListRetries, func(w operator.Waiting) messageView {
		due := "already; it waits for a sidecar to offer it"
		if broker.Place(w.Place) == broker.PlaceRetry {
			due = moment(w.DueAt)
		}
		return messageView{
			id: w.ID, title: "Retry " + w.ID,
			facts: append(identity(w.MessageID, w.Subject, w.Conversation), [][]string{
				{"Due", due}, {"Reason", whyItWaits(w.Reason)}, {"Attempts", strconv.Itoa(w.Attempts) + " of its budget used"},
			}...),
			lastError: w.Error, history: w.History, headers: w.Headers, properties: w.Properties, body: w.Body,
		}
	})
}

func retryGroupsCommand() *cobra.Command {
	return groupsCommand(ofRetries(&cobra.Command{
		Use:   "groups QUEUE",
		Short: "Count a queue's retries by what they have in common",
		Long: `Count the messages that wait for a retry by their last error, with ids shown as #,
or by something else. With --by reason it says why they were spared. Each group
can be picked with the flag of the same name. It changes nothing.`,
		Example: `  antidote retry groups orders --broker amqp://localhost
  antidote retry groups orders --by header:tenant`,
	}))
}

// retryGroupCells returns when the first and the last of a group are due.
func retryGroupCells(g operator.Group) (next, last string) {
	if next, last = dueWords(broker.PlaceRetry, g.NextDue), dueWords(broker.PlaceRetry, g.LastDue); g.Due > 0 {
		next = comma(g.Due) + " due"
	}
	return next, last
}

func retryNowCommand() *cobra.Command {
	return planCommand(operator.RetryNow, ofRetries(&cobra.Command{
		Use:   "now QUEUE [ID...]",
		Short: "End the wait of retries",
		Long: `Make retries due, as if their delay were over. They keep their history and their
budget, so each that fails again may spend an attempt. Pick them by ID, by filters
or with --all. It shows what it found, and asks.

A queue that is disabled or paused still offers them only when it resumes.`,
		Example: `  antidote retry now orders order-22 --broker amqp://localhost
  antidote retry now orders --all --rate 100 --yes`,
	}))
}

func retryRemoveCommand() *cobra.Command {
	return planCommand(operator.RemoveRetries, ofRetries(&cobra.Command{
		Use:   "remove QUEUE [ID...]",
		Short: "Move retries to the dead letters",
		Long: `Move messages that wait for a retry to the dead letters, with their history and the
reason "removed". Pick them by ID, by filters or with --all. It shows what it
found, and asks. "antidote dlq redrive" sends them back.`,
		Example: `  antidote retry remove orders order-22 --broker amqp://localhost
  antidote retry remove orders --header tenant=gone --dry-run`,
	}))
}

func retries(n int) string { return comma(n) + " " + english.PluralWord(n, "retry", "retries") }
