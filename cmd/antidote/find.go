package main

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// placeWords says where a message is. The console's find.js has the same words.
var placeWords = map[broker.Place]string{
	broker.PlaceFirst:    "first in line",
	broker.PlaceSuspects: "among the suspects",
	broker.PlaceRetry:    "waiting for a retry",
	broker.PlaceReady:    "due for a retry",
	broker.PlaceBlocked:  "blocked in its conversation",
	broker.PlaceDead:     "among the dead letters",
	operator.InQueue:     "in the queue itself",
	operator.InSidecar:   "with a sidecar",
}

func findCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "find ID [QUEUE...]",
		Short: "Say where a message is, with its history",
		Long: `Look for a message in all that antidote keeps for every queue, or for those named:
first in line, the suspects, retries, blocked messages and dead letters. ID is the
message's own, or one that another command has shown. It changes nothing.

It names what it could not search, such as the messages that antidote has not yet
taken from a queue. The exit code is 1 if it finds none.`,
		Example: `  antidote find order-22 --broker amqp://localhost
  antidote find order-22 orders --json`,
	}
	return walkCommand(cmd, func(s *session) error {
		args := cmd.Flags().Args()
		search, err := s.Find(s.ctx, args[0], args[1:]...)
		if err != nil {
			return err
		}
		for _, name := range args[1:] {
			if s.NeverGuarded(s.ctx, name) {
				s.warn(s.NeverGuardedWarning(name))
			}
		}
		if s.asJSON {
			err = s.json(search)
		} else {
			err = s.printSearch(search)
		}
		switch {
		case err != nil || len(search.Found) > 0:
			return err
		case len(search.Unsearched) > 0:
			return fmt.Errorf("%q is in none of the places that could be searched, and may be in one of the others", search.ID)
		case search.Queues == 0:
			return fmt.Errorf("antidote knows no queue here in which to look for %q; name one, or check the vhost or account, and broker.prefix", search.ID)
		default:
			return fmt.Errorf("%q is in no place of %s; it has succeeded, was deleted or never came", search.ID, plural(search.Queues, "queue"))
		}
	})
}

func (s *session) printSearch(search operator.Search) error {
	for i, f := range search.Found {
		if err := s.showMessage(foundView(f, i > 0)); err != nil {
			return err
		}
	}
	if search.More > 0 {
		s.note("%s more have this id.", comma(search.More))
	}
	if len(search.Unsearched) > 0 && len(search.Found) > 0 {
		fmt.Fprintln(s.screen.To)
	}
	s.list("Not searched", convert(search.Unsearched, func(u operator.Unsearched) string {
		what := "messages"
		if u.Count > 0 {
			what = plural(u.Count, "message")
		}
		if u.Queue != "" {
			what += " of " + u.Queue
		}
		if u.Place != "" {
			what += ", " + placeWords[u.Place]
		}
		return what + ": " + u.Why
	})...)
	return nil
}

func foundView(f operator.Found, follows bool) messageView {
	queue, facts := shellWord(f.Queue), identity(f.MessageID, f.Subject, f.Conversation)
	add := func(name, value string) { facts = append(facts, []string{name, value}) }
	next := "antidote peek " + queue + " " + f.ID
	switch f.Place {
	case broker.PlaceRetry, broker.PlaceReady:
		add("Reason", whyItWaits(f.Reason))
		next = "antidote retry show " + queue + " " + f.ID
	case broker.PlaceDead:
		add("Reason", string(f.Reason))
		add("Died", moment(f.DeadAt))
		next = "antidote dlq show " + queue + " " + shellWord(f.ID)
	case broker.PlaceBlocked:
		next = "antidote conversation list " + queue + " " + shellWord(f.Conversation) + " --blocked"
	default:
	}
	if !f.DueAt.IsZero() {
		add("Due", moment(f.DueAt))
	}
	if add("Attempts", strconv.Itoa(f.Attempts)); f.Brief {
		add("History", "not known, as the queue's owner holds the message")
	}
	add("See more", next)
	return messageView{
		title:   fmt.Sprintf("%s is %s, in %s", f.MessageID, cmp.Or(placeWords[f.Place], string(f.Place)), f.Queue),
		follows: follows, facts: facts, lastError: f.Error, history: f.History, bodiless: true,
	}
}
