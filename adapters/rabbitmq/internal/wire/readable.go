package wire

import (
	"errors"
	"fmt"
)

var errUnknownType = errors.New("a header has a value of type L, which amqp091-go does not know")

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
	if v.Kind == 'L' {
		return errUnknownType
	}
	if v.Kind != 'F' && v.Kind != 'A' {
		return nil
	}
	if depth > maxDepth {
		return errTooDeep
	}
	d := Decoder{Rest: v.Data}
	for n := 0; len(d.Rest) > 0 && d.Err == nil; n++ {
		if n == maxElements {
			return errTooMany
		}
		if v.Kind == 'F' {
			d.ShortString()
		}
		if element := d.value(); d.Err == nil {
			d.Err = element.unreadable(depth + 1)
		}
	}
	return d.Err
}
