package config

import "regexp"

// The rules in this file each concern several keys.

const (
	maxJetStreamReplicas = 5
	maxRabbitMQName      = 255
)

// checkBroker checks that the broker's keys agree, and sets the broker's kind.
func (l *loader) checkBroker(c *Config) {
	b := &c.Broker
	if b.TLS.CertFile != "" && b.TLS.KeyFile == "" {
		l.fail(l.top["broker.tls.cert_file"].origin, "set broker.tls.key_file too")
	}
	if b.TLS.KeyFile != "" && b.TLS.CertFile == "" {
		l.fail(l.top["broker.tls.key_file"].origin, "set broker.tls.cert_file too")
	}
	if len(b.URLs) == 0 {
		return
	}
	urls, first := l.top["broker.url"].origin, endpointOf(b.URLs[0])
	b.Kind = first.kind()
	for i, url := range b.URLs {
		if other := endpointOf(url); other.scheme != first.scheme {
			l.fail(urls, "item %d is %s:// and the first is %s://; want one scheme for all", i+1, other.scheme, first.scheme)
		} else if b.Kind == RabbitMQ && other.vhost != first.vhost {
			l.fail(urls, "item %d names another vhost than the first; want one vhost for all", i+1)
		}
	}
	if first.scheme == "amqp" && b.TLS != (TLS{}) {
		l.fail(urls, "amqp:// is not encrypted, and broker.tls is set; use amqps://, or remove broker.tls")
	}
	if b.Kind == RabbitMQ && b.CredsFile != "" {
		l.fail(l.top["broker.creds_file"].origin, "is only for NATS; on RabbitMQ use broker.username and broker.password_file")
	}
	if b.Kind == RabbitMQ && b.Domain != "" {
		l.fail(l.top["broker.domain"].origin, "is only for NATS; on RabbitMQ the URL names the vhost")
	}
	if b.Kind == JetStream && c.Storage.Replicas > maxJetStreamReplicas {
		l.fail(l.top["storage.replicas"].origin, "want at most %d on JetStream", maxJetStreamReplicas)
	}
}

var fixedPort = regexp.MustCompile(`:0*[1-9]\d*$`)

func (l *loader) checkAddresses(c Config) {
	if c.Metrics == c.HTTP && fixedPort.MatchString(c.HTTP) {
		l.fail(l.top["metrics"].origin, "http has this address, and serves /metrics too; want another, or off")
	}
	if (c.Listen == c.HTTP || c.Listen == c.Metrics) && fixedPort.MatchString(c.Listen) {
		l.fail(l.top["listen"].origin, "http or metrics has this address; want another")
	}
	if c.Observe && c.Listen == "" {
		l.fail(l.top["observe"].origin, "only the listener can observe; set listen too")
	}
	if c.Observe && c.Retiring {
		l.fail(l.top["retiring"].origin, "offers stored messages, and observe must change nothing; remove one of them")
	}
}

// checkDoors refuses an entry that no door could serve as it is written.
func (l *loader) checkDoors(q Queue, e entry, c Config) {
	switch {
	case q.Push != nil && isGlob(q.Name):
		l.fail(e.own[namePath].origin, "a glob is for the listener; with push, want one queue's name")
	case q.Push != nil && c.Observe:
		l.fail(e.own[pushURLPath].origin, "pushing takes messages, and observe must change nothing; remove one of them")
	case isGlob(q.Name) && c.Listen == "":
		l.fail(e.own[namePath].origin, "a glob is for the listener; set listen too, or give one queue's name")
	case !q.Pull:
	case q.Push != nil:
		l.fail(e.own[pullPath].origin, "this queue is pushed; remove pull or push")
	case isGlob(q.Name):
		l.fail(e.own[namePath].origin, "a glob is for the listener; with pull, want one queue's name")
	case c.Observe:
		l.fail(e.own[pullPath].origin, "pulling takes messages, and observe must change nothing; remove one of them")
	}
}

var streamAndConsumer = regexp.MustCompile(`^[^\s.*>/\\]+\.[^\s.*>/\\]+$`)

// checkQueue checks a queue's name and push keys. It adds the queue to named, to find a repeat.
func (l *loader) checkQueue(q Queue, e entry, kind BrokerKind, named map[string]origin) {
	at := e.own[namePath].origin
	earlier, repeated := named[q.Name]
	switch {
	case q.Name == "":
		l.fail(e.origin, "want a name for this queue")
	case repeated:
		l.fail(at, "%s is also listed at %s; keep one", quote(q.Name, "this queue"), earlier.place)
	case kind == JetStream && !isGlob(q.Name) && !streamAndConsumer.MatchString(q.Name):
		l.fail(at, "%v", want(q.Name, "STREAM.consumer on JetStream, such as ORDERS.billing"))
	case kind == RabbitMQ && len(q.Name) > maxRabbitMQName:
		l.fail(at, "want at most %d bytes on RabbitMQ", maxRabbitMQName)
	default:
		named[q.Name] = at
	}
	if s, found := e.own.first(pushPath); found && q.Push == nil {
		l.fail(s.origin, "needs the app's URL too; set push.url or --push")
	}
}
