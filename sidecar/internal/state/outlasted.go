package state

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// outlastedFor is the longest that an app can hold a suspect, and its loss with the sidecar be free.
const outlastedFor = 48 * time.Hour

// outlastedKey names one turn of a suspect: any loss starts another.
func (q Queue) outlastedKey(l *policy.Ledger) broker.Key {
	return broker.Key{Kind: broker.KindOutlasted, Queue: q.Name, Item: fmt.Sprintf("%s-%d", l.Tag, l.Losses)}
}

// NoteOutlasted records that the app still held a suspect when its turn alone ended.
func (q Queue) NoteOutlasted(ctx context.Context, l *policy.Ledger) error {
	return q.Records.Put(ctx, broker.Record{Key: q.outlastedKey(l), Expires: time.Now().Add(outlastedFor).UTC()})
}

// Outlasted reports whether that was recorded.
func (q Queue) Outlasted(ctx context.Context, l *policy.Ledger) (bool, error) {
	records, err := q.Records.List(ctx, q.Name, broker.KindOutlasted)
	key := q.outlastedKey(l)
	return slices.ContainsFunc(records, func(r broker.Record) bool { return r.Key == key }), err
}
