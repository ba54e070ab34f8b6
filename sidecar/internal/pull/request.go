package pull

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/antidote-mq/antidote/sidecar/internal/httpapi"
)

// The limits of a call. The OpenAPI file and docs/pull.md state them.
const (
	maxMessages = 1000 // in an answer, and leases in a call
	maxWait     = 5 * time.Minute
	minLease    = 100 * time.Millisecond
	maxLease    = 12 * time.Hour
	maxBody     = 1 << 20
	// maxAnswer bounds the bytes of an answer's messages, as the broker stores them.
	// A message that is larger comes alone.
	maxAnswer = 8 << 20

	defaultMessages = 1
	defaultLease    = 30 * time.Second
)

// query holds a call's parameters. Each call takes only some.
type query struct {
	max         int
	wait, lease time.Duration
}

// readQuery overrides q with the parameters given, which must be among those known.
func readQuery(r *http.Request, q *query, known ...string) error {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badRequest("the query is malformed; want name=value pairs joined by &")
	}
	for name, texts := range values {
		switch {
		case len(known) == 0:
			err = badRequest("unknown parameter %.40q; this path takes none", name)
		case !slices.Contains(known, name):
			err = badRequest("unknown parameter %.40q; this path takes %s", name, strings.Join(known, ", "))
		case len(texts) > 1:
			err = badRequest("%s is given %d times; want it once", name, len(texts))
		case name == "max":
			if q.max, err = strconv.Atoi(texts[0]); err != nil || q.max < 1 || q.max > maxMessages {
				err = badRequest("max: want a whole number from 1 to %d", maxMessages)
			}
		case name == "wait":
			q.wait, err = duration(name, texts[0], 0, maxWait)
		case name == "lease":
			q.lease, err = duration(name, texts[0], minLease, maxLease)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func duration(name, text string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, badRequest("%s: want a duration with a unit (ms, s, m or h), such as 20s", name)
	}
	if d < least || d > most {
		return 0, badRequest("%s: want a duration from %s to %s", name, least, most)
	}
	return d, nil
}

func badRequest(format string, args ...any) error {
	return httpapi.Problemf(http.StatusBadRequest, format, args...)
}
