package broker

import "errors"

// The errors of Send that trying again at once would not cure.
var (
	// ErrUndeliverable: nothing is at the address, or it refuses the notice.
	ErrUndeliverable = errors.New("undeliverable")
	// ErrUnconfirmed: the notice has gone out, and no one has said that it is kept.
	ErrUnconfirmed = errors.New("sent, and not confirmed")
)

// Notice is a message to a sender. It has no reply address.
type Notice struct {
	To string // a queue or a subject
	// ID is the same each time that the notice is sent. It is the message id,
	// unless the broker lets a returned message keep its own.
	ID            string
	Headers       []Field // each is text on one line
	CorrelationID string
	// Either Returned is a message that goes back whole, or JSON is the body.
	Returned *Original
	JSON     []byte
}
