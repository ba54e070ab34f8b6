package config

import (
	"strings"
	"testing"
)

func TestNoGlobAllowsTheBrokersOwnNamesOrAntidotes(t *testing.T) {
	for _, c := range []struct{ broker, allow, allowed, refused string }{
		{"amqp://r", "*", "replies|amq.gen-x|amq.rabbitmq.reply-to.x|antidotes|a b|$x", "|amq.direct|amq.rabbitmq.log|antidote.records|a\nb|a\xff|" + strings.Repeat("x", 256)},
		{"nats://n", "*", "a.b|_INBOX.x.1|antidotes.x", "|$JS.API.STREAM.DELETE.x|$SYS.x|$KV.b.k|_R_.x|_GR_.x|antidote.dead.S.c.letter.x|a.*|a.>|a b|a\r\nPUB|a..b|.a|a."},
		{"nats://n", "replies.>,eu.?", "replies.a.b|eu.1", "replies|repliesx.a|x.replies.a|eu.12|Replies.a"},
		{"amqp://r", "", "", "replies"},
	} {
		allows := input{flags: "--broker " + c.broker + " --notify-allow=" + c.allow}.mustLoad(t).AllowedAddresses()
		for to := range strings.FieldsFuncSeq(c.allowed, func(r rune) bool { return r == '|' }) {
			if !allows(to) {
				t.Errorf("on %s, %q refuses %q", c.broker, c.allow, to)
			}
		}
		for to := range strings.SplitSeq(c.refused, "|") {
			if allows(to) {
				t.Errorf("on %s, %q allows %q", c.broker, c.allow, to)
			}
		}
	}
}

func TestTheDefaultsOfNoticesCanBeWrittenOut(t *testing.T) {
	file := `{policy: {conversation_header: "", end_conversation: false}, notify: {allow: [], fallback: "", webhook: ""}}`
	wantEqual(t, Default(), input{file: file}.mustLoad(t))
}

func TestSettingsOfNoticesThatCouldNeverWorkAreRefused(t *testing.T) {
	for in, says := range map[input]string{
		{flags: "--broker nats://n --notify-fallback a.>"}:                "notify.fallback: want a subject with no wildcard",
		{flags: "--broker amqp://r --notify-fallback antidote.dead.x"}:    "not under broker.prefix",
		{flags: "--notify-webhook ftp://x"}:                               "begins with http://",
		{flags: "--conversation-header a:b"}:                              "no space or colon",
		{flags: "--end-conversation"}:                                     "needs policy.conversation_header",
		{file: "queues: [{name: a, policy: {end_conversation: true}}]\n"}: "queues[0].policy.end_conversation: needs",
	} {
		if _, _, err := in.load(t); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v: got %v, want %q", in, err, says)
		}
	}
}
