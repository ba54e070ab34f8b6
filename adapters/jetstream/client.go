package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/adapters/jetstream/internal/wire"
)

var errNoJetStream = errors.New("JetStream does not answer: is it enabled for this server and account, and is broker.domain right?")

// client is one TCP connection.
type client struct {
	*nats.Conn
	target
	closed    chan struct{}
	clustered atomic.Bool // a reply has shown that JetStream runs on several servers

	mu            sync.Mutex
	connections   map[string]*connection // by their inboxes
	serverError   error                  // the server's latest that no request accounts for
	serverErrorAt time.Time
}

// connection returns the use of the client whose replies come to subjects under inboxes.
func (c *client) connection(inboxes string) *connection {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.connections[inboxes] == nil {
		c.connections[inboxes] = &connection{client: c, inboxes: inboxes, requests: map[string]*request{}}
	}
	return c.connections[inboxes]
}

// release ends the use of the client whose replies come to subjects under inboxes.
func (c *client) release(inboxes string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.connections[inboxes]; conn != nil {
		delete(c.connections, inboxes)
		conn.release()
	}
}

func (c *client) lost() error {
	return fmt.Errorf("lost the connection to NATS: %w", cmp.Or(c.LastError(), nats.ErrConnectionClosed))
}

var violation = regexp.MustCompile(`(?i)Permissions Violation for (?:Publish|Subscription) to ("(?:[^"\\]|\\.)*")`)

// noteServerError handles an error that the server sends apart from its cause. A
// missing permission fails the requests that need it, which would otherwise time out.
func (c *client) noteServerError(err error, log *zap.Logger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if match := violation.FindStringSubmatch(err.Error()); match != nil {
		subject, _ := strconv.Unquote(match[1])
		// A request may have ended already, if both its subject and its inbox are denied.
		told := strings.HasPrefix(subject, c.api) && !strings.Contains(subject, wire.PullEndpoint)
		for _, conn := range c.connections {
			told = conn.deny(subject, err) || told
		}
		if told {
			return
		}
	}
	if c.serverError == nil || c.serverError.Error() != err.Error() {
		log.Warn("NATS reported an error", zap.Error(err))
	}
	c.serverError, c.serverErrorAt = err, time.Now()
}

// denied reports whether err says that the login lacks a permission.
func denied(err error) bool { return errors.Is(err, nats.ErrPermissionViolation) }

// explain adds the likely cause to the error of a request that got no answer.
func (c *client) explain(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return errNoJetStream
	case denied(c.serverError) && time.Since(c.serverErrorAt) < 2*requestTimeout &&
		(errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errSilence)):
		// The server's error is only quoted, as it may be about another request.
		return fmt.Errorf("%w (%s)", err, c.serverError.Error())
	}
	return err
}

func (c *client) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("pinging NATS: %w", err)
	}
	return nil
}
