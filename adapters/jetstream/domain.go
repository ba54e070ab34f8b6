package jetstream

import (
	"cmp"
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A leaf link keeps the JetStream API and the key-value buckets of its two domains
// apart. Every other subject crosses it, and both sides may use the same names. So:
//
//   - A stream is written to on a subject that names its domain.
//   - Antidote's consumers have the domain in their names, which an ack's subject holds.
//   - Events and status requests name their domain in a header.
//   - A change to the records that is heard of is checked against the stream.

const (
	domainHeader = "Antidote-Domain"
	noDomain     = "_"
)

// target is the JetStream that a client works on.
type target struct {
	domain string // or noDomain
	api    string // the prefix of its API, with the last dot
}

// targetAt returns the target for a configured domain, for a client of a server that is in local.
func targetAt(configured, local string) target {
	if configured != "" && configured != local {
		return target{domain: configured, api: "$JS." + configured + ".API."}
	}
	return target{domain: cmp.Or(local, noDomain), api: jetstream.DefaultAPIPrefix}
}

// findTarget asks for the domain if the server has no JetStream, as it may then pass the API on to any.
func (c *connection) findTarget(ctx context.Context, configured string) error {
	s := targetAt(configured, c.ConnectedDomain())
	c.setTarget(s)
	if enabled, _ := c.ConnectedServerJetStream(); enabled || s.domain != noDomain {
		return nil
	}
	account, err := query[struct{ Domain string }](ctx, c, "INFO", nil)
	if err == nil {
		c.setTarget(targetAt("", account.Domain))
	}
	return err
}

func (c *client) setTarget(s target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.target = s
}

// writePrefix begins the subjects on which a stream is written to. The stream stores a message under its root.
func (s target) writePrefix(stream ownStream) string {
	switch {
	case stream.prefix != "":
		return stream.prefix + ".in." + s.domain + strings.TrimPrefix(stream.root, stream.prefix)
	case s.api != jetstream.DefaultAPIPrefix:
		return s.api + stream.root
	}
	return stream.root
}

// consumerIn returns the name that one of antidote's consumers is created with.
func (s target) consumerIn(name consumerName) consumerName {
	if s.domain != noDomain {
		name.consumer += "-" + digest(s.domain)[:12]
	}
	return name
}

// ownConsumerInfo returns the state of one of antidote's consumers, also if it was created with no domain in its name. A
// work queue allows no second consumer beside that one.
func (c *connection) ownConsumerInfo(ctx context.Context, name consumerName) (jetstream.ConsumerInfo, error) {
	info, err := c.consumerInfo(ctx, c.consumerIn(name))
	if missing(err) && c.domain != noDomain {
		return c.consumerInfo(ctx, name)
	}
	return info, err
}

// stamped returns a message that names the target's domain.
func (s target) stamped(subject string, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header{domainHeader: {s.domain}}, Data: data}
}

// foreign reports whether m names another domain.
func (s target) foreign(m *nats.Msg) bool {
	return cmp.Or(m.Header.Get(domainHeader), s.domain) != s.domain
}
