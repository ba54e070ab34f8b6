package rabbitmq

import (
	"regexp"
	"slices"
	"strings"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
)

// These patterns match what stands between the prefix and the end of a name, or its queue.
const (
	locksAndFlags = `((lock|made|creating)\.)?`
	sharedJobs    = locksAndFlags + `(queues|present|net|audit\.\w+)|places|news|events|replicas|replies|inbox\.\w+`
	ownJobs       = locksAndFlags + `(ready|dead|records|net|wait\.\d+|line\.(first|suspects))|places|news|switch\.[a-z-]+|disabled|handling-off`
	// longestJob bounds the length of what ownJobs matches.
	longestJob = len("creating.wait.9223372036854775807")
)

// permissions reach one queue's places and no other's. The default exchange leads to every
// queue, so only a configuration that sends notices needs it.
func (v *vhost) permissions(needs broker.Needs) map[string][]string {
	globs := mapped(needs.QueueGlobs, config.GlobPattern)
	theirs := slices.Concat(mapped(needs.Queues, regexp.QuoteMeta), globs)
	inOurs := slices.Concat(mapped(needs.Queues, v.names.patternOf), globs)
	ours := func(shared string, others ...string) []string {
		own := regexp.QuoteMeta(v.names.prefix) + `\.(` + shared + `|(` + ownJobs + `)\.(` + strings.Join(inOurs, "|") + `))`
		return []string{"^(" + strings.Join(append([]string{own}, others...), "|") + ")$"}
	}
	var notices []string
	if needs.Fallback != "" || len(needs.AddressGlobs) > 0 {
		notices = []string{`amq\.default`}
	}
	// Format 1's news can be heard, and not sent. Some versions want the right to configure a queue even to count it.
	heard := ours(sharedJobs+"|changes", theirs...)
	return map[string][]string{"configure": heard, "write": ours(sharedJobs, notices...), "read": heard}
}

// patternOf matches a queue's name as it stands in antidote's names, where a long one is cut short.
func (n names) patternOf(queue string) string {
	forms := []string{regexp.QuoteMeta(queue), regexp.QuoteMeta(n.inStream(queue))}
	if room := wire.MaxShortString - len(n.prefix) - longestJob - len(".."); len(queue) > room {
		forms = append(forms, regexp.QuoteMeta(strings.ToValidUTF8(queue[:room-hashSuffixLength], ""))+`.*~[0-9a-f]{32}`)
	}
	return strings.Join(slices.Compact(forms), "|")
}
