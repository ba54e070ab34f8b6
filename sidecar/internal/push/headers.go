package push

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// headers returns the HTTP headers of one attempt.
func headers(queue string, m *broker.Message, attempt policy.Attempt, span door.Trace) http.Header {
	h := make(http.Header, 8+len(m.Headers)+len(m.Properties))
	// Writing to the map keeps the letter case of a message's header names.
	add := func(name, value string) { h[name] = append(h[name], escapeValue(value)) }
	// No one URL-decodes a standard header, so a percent sign in it stays.
	addStandard := func(name, value string) { h.Add(name, strings.ReplaceAll(escapeValue(value), "%25", "%")) }
	add("User-Agent", "antidote")
	add("Antidote-Queue", queue)
	add("Antidote-Message-Id", m.ID)
	add("Antidote-Subject", m.Subject)
	add(door.HeaderAttempt, strconv.Itoa(attempt.Number))
	add(door.HeaderCycle, strconv.Itoa(attempt.Cycle))
	if attempt.Last {
		add(door.HeaderLastAttempt, "true")
	}
	if m.ContentType != "" {
		addStandard("Content-Type", m.ContentType)
	}
	if m.ClaimedUserID != "" {
		add(door.HeaderUserID, m.ClaimedUserID)
	}
	for _, p := range m.Properties {
		add(http.CanonicalHeaderKey("Antidote-Property-"+strings.ReplaceAll(p.Name, "_", "-")), p.Text)
	}
	for _, f := range m.Headers {
		add("Antidote-Header-"+escapeName(f.Name), f.Text)
		if span.Parent == "" && (strings.EqualFold(f.Name, door.HeaderTraceParent) || strings.EqualFold(f.Name, door.HeaderTraceState)) {
			addStandard(f.Name, f.Text)
		}
	}
	if span.Parent != "" {
		h.Set(door.HeaderTraceParent, span.Parent)
	}
	if span.State != "" {
		h.Set(door.HeaderTraceState, span.State)
	}
	return h
}

// escapeName percent-encodes what an HTTP token cannot hold.
func escapeName(name string) string {
	return escape(name, func(i int) bool {
		return name[i] > ' ' && !strings.ContainsRune(`"(),/:;<=>?@[\]{}`, rune(name[i]))
	})
}

// escapeValue percent-encodes control bytes, and spaces that HTTP would trim.
func escapeValue(value string) string {
	return escape(value, func(i int) bool {
		return value[i] > ' ' || value[i] == ' ' && i > 0 && i < len(value)-1
	})
}

// escape also encodes all but ASCII, which servers decode in different ways,
// and the percent sign, so that one URL-decoding restores any bytes.
func escape(s string, allowed func(i int) bool) string {
	const hex = "0123456789ABCDEF"
	var escaped []byte
	for i := range len(s) {
		switch c := s[i]; {
		case c == '%' || c > '~' || !allowed(i):
			if escaped == nil {
				escaped = []byte(s[:i])
			}
			escaped = append(escaped, '%', hex[c>>4], hex[c&15])
		case escaped != nil:
			escaped = append(escaped, c)
		}
	}
	if escaped == nil {
		return s
	}
	return string(escaped)
}
