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

// site is the JetStream that a client works on.
type site struct {
	domain string // or noDomain
	api    string // the prefix of its API, with the last dot
}

// siteAt returns the site of a configured domain, for a client of a server that is in local.
func siteAt(configured, local string) site {
	if configured != "" && configured != local {
		return site{domain: configured, api: "$JS." + configured + ".API."}
	}
	return site{domain: cmp.Or(local, noDomain), api: jetstream.DefaultAPIPrefix}
}

// findSite asks for the domain if the server has no JetStream, as it may then pass the API on to any.
func (c *connection) findSite(ctx context.Context, configured string) error {
	s := siteAt(configured, c.ConnectedDomain())
	c.setSite(s)
	if enabled, _ := c.ConnectedServerJetStream(); enabled || s.domain != noDomain {
		return nil
	}
	account, err := look[struct{ Domain string }](ctx, c, "INFO", nil)
	if err == nil {
		c.setSite(siteAt("", account.Domain))
	}
	return err
}

func (c *client) setSite(s site) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.site = s
}

// entrance begins the subjects on which a stream is written to. The stream stores a message under its root.
func (s site) entrance(stream ownStream) string {
	switch {
	case stream.prefix != "":
		return stream.prefix + ".in." + s.domain + strings.TrimPrefix(stream.root, stream.prefix)
	case s.api != jetstream.DefaultAPIPrefix:
		return s.api + stream.root
	}
	return stream.root
}

// consumerIn returns the name that one of antidote's consumers is created with.
func (s site) consumerIn(name consumerName) consumerName {
	if s.domain != noDomain {
		name.consumer += "-" + digest(s.domain)[:12]
	}
	return name
}

// ownConsumerInfo also finds a consumer that was created with no domain in its name.
// A work queue allows no second consumer beside that one.
func (c *connection) ownConsumerInfo(ctx context.Context, name consumerName) (jetstream.ConsumerInfo, error) {
	info, err := c.consumerInfo(ctx, c.consumerIn(name))
	if missing(err) && c.domain != noDomain {
		return c.consumerInfo(ctx, name)
	}
	return info, err
}

// stamped returns a message that names the site's domain.
func (s site) stamped(subject string, data []byte) *nats.Msg {
	return &nats.Msg{Subject: subject, Header: nats.Header{domainHeader: {s.domain}}, Data: data}
}

// foreign reports whether m names another domain.
func (s site) foreign(m *nats.Msg) bool {
	return cmp.Or(m.Header.Get(domainHeader), s.domain) != s.domain
}
