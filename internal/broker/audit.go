package broker

import "context"

// AuditLog names one of the logs that events are kept in. Each log has a cap of its
// own, so that a flood in one pushes nothing out of another. The names are a stored format.
type AuditLog string

// The audit logs.
const (
	AuditActions  AuditLog = "actions"  // what people did
	AuditQueues   AuditLog = "queues"   // what replicas did to queues
	AuditMessages AuditLog = "messages" // what replicas did to messages and conversations
)

// AuditLogs lists every audit log.
var AuditLogs = []AuditLog{AuditActions, AuditQueues, AuditMessages}

// AuditLogSize is how many entries a log keeps. The oldest make way for new ones.
const AuditLogSize = 10_000

// Audit is the part of a [Broker] that stores events and subscribes to them.
type Audit interface {
	// Append stores entries durably, and creates the log if need be. After an
	// error, some of the entries may be stored.
	Append(ctx context.Context, log AuditLog, entries [][]byte) error
	// Entries returns what a log holds, in no set order, and removes nothing.
	Entries(ctx context.Context, log AuditLog) ([][]byte, error)
	// Overhear calls listening once it hears what any process announces, and then
	// passes on each payload. It returns the first error of either, or why it can
	// hear no more.
	Overhear(ctx context.Context, listening func() error, receive func(payload []byte) error) error
}
