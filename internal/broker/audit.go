package broker

import "context"

// Book is one part of the audit log. Each has a cap of its own, so that a flood
// in one pushes nothing out of another. Its name is a stored format.
type Book string

// The books of the audit log.
const (
	BookActions  Book = "actions"  // what people did
	BookQueues   Book = "queues"   // what replicas did to queues
	BookMessages Book = "messages" // what replicas did to messages and conversations
)

// Books lists every book.
var Books = []Book{BookActions, BookQueues, BookMessages}

// BookSize is how many entries a book keeps. The oldest make way for more.
const BookSize = 10_000

// Audit is the part of a [Broker] that keeps events, and hears them.
type Audit interface {
	// Append stores entries durably. It creates the book if need be. After an
	// error, some may be stored.
	Append(ctx context.Context, book Book, entries [][]byte) error
	// Entries returns what a book holds, in no set order, and removes nothing.
	Entries(ctx context.Context, book Book) ([][]byte, error)
	// Overhear calls listening once it hears what any process announces, and then
	// passes on each payload. It returns the first error of either, or why it can
	// hear no more.
	Overhear(ctx context.Context, listening func() error, receive func(payload []byte) error) error
}
