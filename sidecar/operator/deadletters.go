package operator

import (
	"time"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/policy"
)

// exportFormat is the version of [DeadLetter]'s JSON form, which users keep in files.
const exportFormat = 1

// DeadLetter is a dead letter in full. Its text is valid UTF-8 once encoded,
// whatever the producer sent; Head and Body are the exact bytes.
type DeadLetter struct {
	ID         string         `json:"id"`
	MessageID  string         `json:"message_id"`
	Subject    string         `json:"subject"`
	Reason     policy.Reason  `json:"reason"`
	Error      string         `json:"error"`
	Attempts   int            `json:"attempts"`
	History    []policy.Entry `json:"history"`
	DeadAt     time.Time      `json:"dead_at"`
	Replica    string         `json:"replica"`
	Headers    Fields         `json:"headers"`
	Properties Fields         `json:"properties"`
	Body       []byte         `json:"body_base64"`
	Format     int            `json:"format"`
	Head       []byte         `json:"head_base64"`
}

func exported(d broker.DeadLetter) DeadLetter {
	m := d.Message
	letter := DeadLetter{
		ID: d.ID, MessageID: m.ID, Subject: m.Subject,
		Reason: d.Death.Reason, DeadAt: d.Death.Time, Replica: d.Death.Replica,
		Error: d.Ledger.LastError(), Attempts: d.Ledger.Attempts, History: orEmpty(d.Ledger.History),
		Headers: m.Headers, Properties: append(Fields{}, m.Properties...),
		Body: orEmpty(m.Body), Format: exportFormat, Head: orEmpty(d.Original.Head),
	}
	if m.ClaimedUserID != "" {
		letter.Properties = append(letter.Properties, broker.Field{Name: "user_id", Text: m.ClaimedUserID})
	}
	return letter
}

// orEmpty returns an empty slice for a nil one, which JSON would show as null.
func orEmpty[T any](s []T) []T {
	if s == nil {
		return []T{}
	}
	return s
}

// Fields are headers or properties, in the JSON form that the pull door has too.
type Fields = broker.Fields
