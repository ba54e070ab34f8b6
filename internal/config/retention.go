package config

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Retention says how long the dead letters of one entry of the list of queues are kept.
type Retention struct {
	Queue         string        // a name or a glob
	DeadLetterTTL time.Duration // 0 keeps them for ever
}

// DeadLetterTTLOf returns how long a queue's dead letters are kept, or 0 for ever.
// The entry with the queue's name decides, or else the first glob that matches.
func (s Storage) DeadLetterTTLOf(queue string) time.Duration {
	i := slices.IndexFunc(s.Retention, func(r Retention) bool { return r.Queue == queue })
	if i < 0 {
		i = slices.IndexFunc(s.Retention, func(r Retention) bool { return isGlob(r.Queue) && compileGlob(r.Queue).MatchString(queue) })
	}
	if i < 0 {
		return s.DeadLetterTTL
	}
	return s.Retention[i].DeadLetterTTL
}

// retention is a duration, or forever, which may also be written as 0.
var retention = syntax[time.Duration]{kind: "duration", format: FormatDuration, parse: func(s string) (time.Duration, error) {
	if d, ok := ParseDuration(s); ok && d == 0 || strings.EqualFold(strings.ReplaceAll(s, " ", ""), "forever") {
		return 0, nil
	}
	d, err := duration(time.Second, 10*year).parse(s)
	if err != nil {
		return 0, fmt.Errorf("%w; forever sets no limit", err)
	}
	return d, nil
}}
