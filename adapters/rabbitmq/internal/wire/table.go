package wire

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Table is a table's entries as they were sent, without the length before them.
type Table []byte

// Value is one value of a table or an array.
type Value struct {
	Kind byte   // the letter of its type
	Data []byte // without any length before it
}

// fixedSize gives the size of each type of value that has one.
var fixedSize = map[byte]int{
	'V': 0, 't': 1, 'b': 1, 'B': 1, 's': 2, 'u': 2, 'I': 4, 'i': 4, 'f': 4, 'D': 5, 'l': 8, 'L': 8, 'd': 8, 'T': 8,
}

func hasLength(kind byte) bool { return kind == 'S' || kind == 'x' || kind == 'A' || kind == 'F' }

func (d *Decoder) value() Value {
	kind := d.Octet()
	if hasLength(kind) {
		return Value{kind, d.LongString()}
	}
	size, known := fixedSize[kind]
	if !known && d.Err == nil {
		d.Rest, d.Err = nil, fmt.Errorf("%w: unknown field type %q", ErrSyntax, kind)
	}
	return Value{kind, d.Take(size)}
}

// All yields names and values in order, as far as they are well formed.
func (t Table) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for d := (Decoder{Rest: t}); len(d.Rest) > 0; {
			name, value := d.ShortString(), d.value()
			if d.Err != nil || !yield(name, value) {
				return
			}
		}
	}
}

// Get returns the first value of a name.
func (t Table) Get(name string) (Value, bool) {
	for n, value := range t.All() {
		if string(n) == name {
			return value, true
		}
	}
	return Value{}, false
}

// Without returns a copy that lacks the named entries, or nil if none is left.
func (t Table) Without(names ...string) Table {
	var kept Table
	for name, value := range t.All() {
		if !slices.Contains(names, string(name)) {
			kept = kept.With(string(name), value)
		}
	}
	return kept
}

// With appends an entry, as append does.
func (t Table) With(name string, v Value) Table {
	t = append(AppendShortString(t, name), v.Kind)
	if hasLength(v.Kind) {
		return AppendLongString(t, v.Data)
	}
	return append(t, v.Data...)
}

// String returns s as a value.
func String(s string) Value { return Value{'S', []byte(s)} }

// Bool returns b as a value.
func Bool(b bool) Value { return Value{'t', []byte{packBits(b)}} }

// Limits on decoding. They are those of amqp091-go, so it can read what decodes here.
const (
	maxDepth    = 32
	maxElements = 8192
)

// each calls visit with the elements of a table or an array, of which only a table's have names.
func (v Value) each(depth int, visit func(name []byte, element Value) error) error {
	if depth > maxDepth {
		return fmt.Errorf("a header is nested more than %d deep", maxDepth)
	}
	d := Decoder{Rest: v.Data}
	for n := 0; len(d.Rest) > 0 && d.Err == nil; n++ {
		if n == maxElements {
			return fmt.Errorf("a header table or array has more than %d elements", maxElements)
		}
		var name []byte
		if v.Kind == 'F' {
			name = d.ShortString()
		}
		if element := d.value(); d.Err == nil {
			d.Err = visit(name, element)
		}
	}
	return d.Err
}

// Unreadable says why amqp091-go, left to read these properties itself, would
// drop its connection; or it returns nil. It allocates nothing for those that it can read.
func Unreadable(properties []byte, frameMax int) error {
	if size := HeaderFrameSize(properties); size > frameMax {
		return fmt.Errorf("the headers take a frame of %d bytes, and the limit is %d", size, frameMax)
	}
	parsed, err := ParseProperties(properties)
	if err != nil {
		return err
	}
	return Value{'F', parsed.Table()}.unreadable(0)
}

func (v Value) unreadable(depth int) error {
	switch v.Kind {
	case 'L':
		return errors.New("a header has a value of type L, which amqp091-go does not know")
	case 'F', 'A':
		return v.each(depth, func(_ []byte, element Value) error { return element.unreadable(depth + 1) })
	default:
		return nil
	}
}

// Decode returns the table in the types of amqp091-go.
func (t Table) Decode() (amqp.Table, error) {
	table, err := Value{'F', t}.decode(0)
	return table.(amqp.Table), err
}

// Decode returns one value of a table in the types of amqp091-go.
func (v Value) Decode() (any, error) { return v.decode(1) }

func (v Value) decode(depth int) (any, error) {
	switch v.Kind {
	case 'S':
		return string(v.Data), nil
	case 'x':
		return v.Data, nil
	case 'F':
		table := amqp.Table{}
		return table, v.each(depth, func(name []byte, element Value) (err error) {
			table[string(name)], err = element.decode(depth + 1)
			return err
		})
	case 'A':
		array := []any{}
		err := v.each(depth, func(_ []byte, element Value) error {
			decoded, err := element.decode(depth + 1)
			array = append(array, decoded)
			return err
		})
		return array, err
	default:
		return v.scalar(), nil
	}
}

func (v Value) scalar() any {
	switch n := unsigned(v.Data); v.Kind {
	case 't':
		return n != 0
	case 'b':
		return int8(n)
	case 'B':
		return uint8(n)
	case 's':
		return int16(n)
	case 'u':
		return uint16(n)
	case 'I':
		return int32(n)
	case 'i':
		return uint32(n)
	case 'l', 'L':
		return int64(n)
	case 'f':
		return math.Float32frombits(uint32(n))
	case 'd':
		return math.Float64frombits(n)
	case 'D':
		return amqp.Decimal{Scale: uint8(n >> 32), Value: int32(n)}
	case 'T':
		return time.Unix(int64(n), 0).UTC()
	default:
		return nil
	}
}
