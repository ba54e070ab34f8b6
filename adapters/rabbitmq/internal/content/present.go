package content

import (
	"bytes"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
)

// ownHeaders would mislead an app if a producer, or an app that republishes
// what it was given, had left them on a message.
var ownHeaders = append([]string{stateHeader}, door.AttemptHeaderNames...)

// Unwrapped returns the message for a consumer that antidote does not guard: as
// it was delivered or, if it is a copy, as its producer sent it.
func (c *Content) Unwrapped(frameMax int) Raw {
	if c.envelope == nil {
		return c.sent
	}
	return c.Present(policy.Attempt{}, frameMax)
}

// Present returns the message as the app sees it on an attempt. It adds no header
// that would take the message past frameMax, as the app's client would hang up.
func (c *Content) Present(a policy.Attempt, frameMax int) Raw {
	shown := c.sent
	if c.envelope == nil && a.Number <= 1 && !bytes.Contains(shown.Properties, []byte("Antidote-")) {
		return shown
	}
	properties, err := wire.ParseProperties(withoutHeaders(shown.Properties, ownHeaders))
	if err != nil {
		return shown
	}
	headers := properties.Table()
	if claimed := properties[wire.UserID]; claimed != nil && c.envelope != nil {
		properties[wire.UserID] = nil
		headers = headers.Without(door.HeaderUserID).With(door.HeaderUserID, wire.String(string(claimed)))
	}
	if a.Number > 1 {
		for name, value := range door.AttemptHeaders(a) {
			headers = headers.With(name, wire.String(value))
		}
	}
	annotated := properties
	annotated[wire.Headers] = headers
	if shown.Properties = annotated.Append(nil); wire.HeaderFrameSize(shown.Properties) > frameMax {
		shown.Properties = properties.Append(nil)
	}
	return shown
}
