package policy

import "time"

const (
	// SubjectKey as the ConversationHeader means the subject or routing key.
	SubjectKey = ":subject"
	// WholeQueue is the id of the one conversation of an ordered queue that has no ConversationHeader.
	WholeQueue = "*"
	// MaxBlocked is how many blocked messages a queue can have before it reads no more.
	MaxBlocked = 120_000

	// redriveLead is more than any position.
	redriveLead = 1 << 52
)

// NextPosition returns the position that follows last. It is the time in microseconds
// unless that is too low, so positions also rise from one owner's dead letters to the next's.
func NextPosition(last int64, now time.Time) int64 { return max(last+1, now.UnixMicro()) }

// Redriven returns the ledger with which a dead letter of a conversation starts afresh,
// in its order and ahead of all that were never redriven.
func (l *Ledger) Redriven(conversation string, died time.Time) Ledger {
	position := l.Position
	if position == 0 {
		position = died.UnixMicro()
	}
	if position > 0 {
		position -= redriveLead
	}
	return Ledger{Conversation: conversation, Position: position}
}

// Hurry ends every wait of a message that an operator wants offered now.
func (l *Ledger) Hurry() { l.DueAt, l.NotBefore, l.Grace.Until = time.Time{}, time.Time{}, time.Time{} }

// worksBeside reports whether the app has succeeded with a message that it was offered after this one had
// failed. One that it already had may have ended just before an outage began.
func (q *Queue) worksBeside(l *Ledger, now time.Time) bool {
	since := l.firstFailure(now)
	if l.latest().Outcome == Loss {
		since = l.History[0].Time
	}
	return l.Witness.Beside || q.workedAt.After(since)
}

// probeDelay is the wait of a head that nothing shows to be at fault. It may be all that there is to
// offer, so unlike other messages in their grace it is tried often enough to notice an outage's end.
func probeDelay(troubled time.Duration) time.Duration {
	return min(max(troubled/4, time.Second), time.Minute)
}
