package content

import (
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
)

// fieldOverhead is what a header of text takes beside its name and value.
const fieldOverhead = 6

var errUnfit = fmt.Errorf("%w: its headers are too large or cannot be written", broker.ErrUndeliverable)

// Notice returns the message that carries n. A message that it returns to its sender
// loses the same properties and headers as a copy does.
func Notice(n broker.Notice, frameMax int) (amqp.Publishing, error) {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent, ContentType: "application/json", Body: n.JSON, Headers: amqp.Table{}}
	size := headerMargin
	if n.Returned != nil {
		sent, err := rawOf(*n.Returned)
		properties := sent.parsed()
		if _, unreadable := properties.Table().Decode(); err != nil || unreadable != nil {
			return p, errUnfit
		}
		p, size = sent.republished(), size+wire.HeaderFrameSize(sent.Properties)
		p.ReplyTo = ""
	}
	p.MessageId, p.CorrelationId = cmp.Or(p.MessageId, n.ID), cmp.Or(p.CorrelationId, n.CorrelationID)
	for _, f := range n.Headers {
		if !brokerActsOn(f.Name) {
			p.Headers[f.Name], size = f.Text, size+fieldOverhead+len(f.Name)+len(f.Text)
		}
	}
	// A larger frame would close the connection.
	if size > frameMax {
		return p, errUnfit
	}
	return p, nil
}
