package push

import (
	"strconv"
	"strings"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// appendHeaders appends the header lines of one attempt, and the empty line that ends them.
func appendHeaders(to []byte, queue string, m *broker.Message, attempt policy.Attempt, span door.Trace) []byte {
	to = appendNumber(append(to, "Content-Length"...), len(m.Body))
	to = appendValue(append(to, "Antidote-Queue"...), queue)
	to = appendValue(append(to, "Antidote-Message-Id"...), m.ID)
	to = appendValue(append(to, "Antidote-Subject"...), m.Subject)
	for name, value := range door.AttemptHeaders(attempt) {
		to = appendValue(append(to, name...), value)
	}
	if m.ContentType != "" {
		to = appendStandard(to, "Content-Type", m.ContentType)
	}
	if m.ClaimedUserID != "" {
		to = appendValue(append(to, door.HeaderUserID...), m.ClaimedUserID)
	}
	for _, p := range m.Properties {
		to = appendValue(appendTitle(append(to, "Antidote-Property"...), p.Name), p.Text)
	}
	for _, f := range m.Headers {
		to = appendValue(appendEscaped(append(to, "Antidote-Header-"...), f.Name, fitsName), f.Text)
		for _, name := range [...]string{door.HeaderTraceParent, door.HeaderTraceState} {
			if span.Parent == "" && strings.EqualFold(f.Name, name) {
				to = appendStandard(to, name, f.Text)
			}
		}
	}
	if span.Parent != "" {
		to = appendStandard(to, door.HeaderTraceParent, span.Parent)
	}
	if span.State != "" {
		to = appendStandard(to, door.HeaderTraceState, span.State)
	}
	return append(to, "\r\n"...)
}

// appendTitle appends reply_to as -Reply-To.
func appendTitle(to []byte, snakeCase string) []byte {
	for word := range strings.SplitSeq(snakeCase, "_") {
		to = append(append(to, '-', word[0]-'a'+'A'), word[1:]...)
	}
	return to
}

func appendNumber(to []byte, n int) []byte {
	return append(strconv.AppendInt(append(to, ": "...), int64(n), 10), "\r\n"...)
}

func appendValue(to []byte, value string) []byte {
	return append(appendEscaped(append(to, ": "...), value, fitsValue), "\r\n"...)
}

// appendStandard is for a header that no one URL-decodes, so a percent sign in it stays.
func appendStandard(to []byte, name, value string) []byte {
	return append(appendEscaped(append(append(to, name...), ": "...), value, fitsHTTP), "\r\n"...)
}

// fitsHTTP rules out control bytes, spaces that HTTP would trim, and all but
// ASCII, which servers decode in different ways.
func fitsHTTP(s string, i int) bool {
	return s[i] > ' ' && s[i] <= '~' || s[i] == ' ' && i > 0 && i < len(s)-1
}

// fitsValue also rules out the percent sign, so that one URL-decoding restores any bytes.
func fitsValue(s string, i int) bool { return s[i] != '%' && fitsHTTP(s, i) }

// fitsName also rules out what an HTTP token cannot hold.
func fitsName(s string, i int) bool {
	return fitsValue(s, i) && !strings.ContainsRune(` "(),/:;<=>?@[\]{}`, rune(s[i]))
}

// appendEscaped percent-encodes the bytes that do not fit.
func appendEscaped(to []byte, s string, fits func(s string, i int) bool) []byte {
	const hex = "0123456789ABCDEF"
	for i := range len(s) {
		if c := s[i]; fits(s, i) {
			to = append(to, c)
		} else {
			to = append(to, '%', hex[c>>4], hex[c&15])
		}
	}
	return to
}
