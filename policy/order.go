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
