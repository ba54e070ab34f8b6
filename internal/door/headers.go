package door

import (
	"iter"
	"strconv"

	"github.com/antidote-mq/antidote/policy"
)

// The headers that tell the app about an attempt, through every door.
const (
	HeaderAttempt     = "Antidote-Attempt"
	HeaderCycle       = "Antidote-Cycle"
	HeaderLastAttempt = "Antidote-Last-Attempt"
	HeaderUserID      = "Antidote-User-Id"
)

// The W3C headers of a [Trace].
const (
	HeaderTraceParent = "traceparent"
	HeaderTraceState  = "tracestate"
)

// AttemptHeaderNames lists every name that [AttemptHeaders] can yield. A door removes
// them from a message's own headers, where they would mislead the app.
var AttemptHeaderNames = []string{HeaderAttempt, HeaderCycle, HeaderLastAttempt}

// AttemptHeaders yields the name and value of each header that describes an attempt.
// The values are strings, as some AMQP clients refuse any other type of header.
func AttemptHeaders(a policy.Attempt) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		if yield(HeaderAttempt, strconv.Itoa(a.Number)) && yield(HeaderCycle, strconv.Itoa(a.Cycle)) && a.Last {
			yield(HeaderLastAttempt, "true")
		}
	}
}
