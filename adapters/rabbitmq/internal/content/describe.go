package content

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
)

// propertyNames names the properties that are shown as fields.
var propertyNames = [...]string{
	wire.ContentType: "content_type", wire.ContentEncoding: "content_encoding",
	wire.DeliveryMode: "delivery_mode", wire.Priority: "priority",
	wire.CorrelationID: "correlation_id", wire.ReplyTo: "reply_to", wire.Expiration: "expiration",
	wire.MessageID: "message_id", wire.Timestamp: "timestamp", wire.Type: "type",
	wire.UserID: "user_id", wire.AppID: "app_id", wire.ClusterID: "cluster_id",
}

// describe puts a message in the terms common to all brokers.
func describe(sent Raw, stored bool, arrived time.Time) *broker.Message {
	properties := sent.parsed()
	m := &broker.Message{
		ID: string(properties[wire.MessageID]), Subject: sent.RoutingKey, Body: sent.Body,
		ContentType: string(properties[wire.ContentType]), Priority: uint8(properties.Number(wire.Priority)),
		Properties: []broker.Field{{Name: "exchange", Text: sent.Exchange}},
	}
	if stored {
		m.ClaimedUserID, properties[wire.UserID] = string(properties[wire.UserID]), nil
	} else if ms, err := strconv.ParseUint(string(properties[wire.Expiration]), 10, 40); err == nil && ms > 0 {
		// The broker does not say how long the message has waited already. Zero
		// asked only for a consumer that was ready, and it got one.
		m.ExpiresAt = arrived.Add(time.Duration(ms) * time.Millisecond)
	}
	for i, name := range propertyNames {
		switch p := wire.Property(i); {
		case name == "" || properties[p] == nil:
		case p == wire.DeliveryMode || p == wire.Priority || p == wire.Timestamp:
			number := strconv.FormatUint(properties.Number(p), 10)
			m.Properties = append(m.Properties, broker.Field{Name: name, Text: number, JSON: json.RawMessage(number)})
		default:
			m.Properties = append(m.Properties, broker.Field{Name: name, Text: string(properties[p])})
		}
	}
	for name, value := range properties.Table().All() {
		if string(name) != stateHeader {
			m.Headers = append(m.Headers, field(string(name), value))
		}
	}
	return m
}

// field returns a header as text and JSON. Bytes, and what is too deep or long to decode, are in base64.
func field(name string, value wire.Value) broker.Field {
	decoded, err := value.Decode()
	if err != nil {
		decoded = value.Data
	}
	if text, ok := decoded.(string); ok {
		return broker.Field{Name: name, Text: text}
	}
	// Every type that forJSON returns can be encoded.
	encoded, _ := json.Marshal(forJSON(decoded))
	return broker.Field{Name: name, Text: strings.Trim(string(encoded), `"`), JSON: encoded}
}

// forJSON replaces the values that JSON has no form for. It changes containers in place.
func forJSON(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		for name, element := range v {
			v[name] = forJSON(element)
		}
	case []any:
		for i, element := range v {
			v[i] = forJSON(element)
		}
	case amqp.Decimal:
		return json.Number(fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case time.Time:
		return v.Format(time.RFC3339)
	case float32, float64:
		if f := reflect.ValueOf(v).Float(); math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Sprint(f)
		}
	}
	return value
}
