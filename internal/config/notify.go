package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/antidote-mq/antidote/policy"
)

// Notify says where notices, returned messages and events go.
type Notify struct {
	Allow    []string // globs that a message's own reply address must match
	Fallback string   // the queue or subject for a message with no allowed address, or ""
	Webhook  string   // gets every event, or ""; it may hold a secret
}

const maxAddress = 255

var headerPattern = regexp.MustCompile(`^[!-9;-~]{0,255}$`)

var headerName = syntax[string]{kind: "name", parse: func(s string) (string, error) {
	if !headerPattern.MatchString(s) {
		return "", want(s, "a header's name: up to 255 ASCII characters, with no space or colon")
	}
	return s, nil
}}

var conversationKey = syntax[string]{kind: "name", parse: func(s string) (string, error) {
	switch {
	case strings.EqualFold(s, policy.SubjectKey):
		return policy.SubjectKey, nil
	case strings.HasPrefix(s, ":"):
		return "", errors.New(`want a header's name, or ":subject" for the subject or routing key; no other name begins with a colon`)
	}
	return headerName.parse(s)
}}

var globs = syntax[string]{kind: "glob", parse: text("glob").parse, optional: true}

// CheckAddress says why nothing may be sent to a queue or subject, whatever
// notify.allow says, or returns nil.
func (b Broker) CheckAddress(to string) error {
	begins := func(start string) bool { return strings.HasPrefix(to, start) }
	switch {
	case to == "" || len(to) > maxAddress || !utf8.ValidString(to) || strings.ContainsFunc(to, unicode.IsControl):
		return fmt.Errorf("want from 1 to %d bytes of text", maxAddress)
	case begins(b.Prefix + "."):
		return errors.New("want a name that is not under broker.prefix, as those are antidote's own")
	case b.Kind == RabbitMQ && begins("amq.") && !begins("amq.gen-") && !begins("amq.rabbitmq.reply-to."),
		b.Kind == JetStream && (begins("$") || begins("_") && !begins("_INBOX")):
		return errors.New("want a name that is not one of the broker's own")
	case b.Kind == JetStream && (strings.ContainsAny(to, "*>") || strings.ContainsFunc(to, unicode.IsSpace) || strings.Contains("."+to+".", "..")):
		return errors.New("want a subject with no wildcard, space or empty word")
	}
	return nil
}

// AllowedAddresses returns the test that a message's own reply address must pass.
func (c Config) AllowedAddresses() func(to string) bool {
	patterns := make([]*regexp.Regexp, len(c.Notify.Allow))
	for i, glob := range c.Notify.Allow {
		if c.Broker.Kind == JetStream {
			// NATS users write "all below" this way, and no address can hold the sign.
			glob = strings.ReplaceAll(glob, ">", "*")
		}
		patterns[i] = compileGlob(glob)
	}
	return func(to string) bool {
		return c.Broker.CheckAddress(to) == nil && slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(to) })
	}
}
