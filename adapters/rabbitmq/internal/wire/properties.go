package wire

import "encoding/binary"

// Property is the position of one of a message's properties.
type Property int

// The properties, in the order in which they are sent.
const (
	ContentType Property = iota
	ContentEncoding
	Headers
	DeliveryMode
	Priority
	CorrelationID
	ReplyTo
	Expiration
	MessageID
	Timestamp
	Type
	UserID
	AppID
	ClusterID
	propertyCount
)

// Properties holds each property's bytes, without any length before them. One
// that is absent is nil.
type Properties [propertyCount][]byte

func (p Property) flag() uint16 { return 1 << (15 - p) }

// ParseProperties splits the properties of a content header. On an error it
// returns those that it could read.
func ParseProperties(raw []byte) (Properties, error) {
	var all Properties
	d := Decoder{Rest: raw}
	flags := d.Short()
	for p := range propertyCount {
		switch {
		case flags&p.flag() == 0:
		case p == Headers:
			all[p] = d.LongString()
		case p == DeliveryMode, p == Priority:
			all[p] = d.Take(1)
		case p == Timestamp:
			all[p] = d.Take(8)
		default:
			all[p] = d.ShortString()
		}
	}
	return all, d.Err
}

// Number returns the delivery mode, the priority or the timestamp; zero if it is absent.
func (all *Properties) Number(p Property) uint64 { return unsigned(all[p]) }

// Table returns the headers.
func (all *Properties) Table() Table { return all[Headers] }

// Append encodes the properties, as ParseProperties reads them.
func (all *Properties) Append(dst []byte) []byte {
	start, flags := len(dst), uint16(0)
	dst = append(dst, 0, 0)
	for p := range propertyCount {
		switch {
		case all[p] == nil:
			continue
		case p == Headers:
			dst = AppendLongString(dst, all[p])
		case p == DeliveryMode, p == Priority, p == Timestamp:
			dst = append(dst, all[p]...)
		default:
			dst = AppendShortString(dst, all[p])
		}
		flags |= p.flag()
	}
	binary.BigEndian.PutUint16(dst[start:], flags)
	return dst
}
