package wire

import (
	"encoding/binary"
	"fmt"
)

var errShort = fmt.Errorf("%w: a field runs past its end", ErrSyntax)

// Decoder reads fields in order. After an error it returns zero values, so Err
// needs checking only at the end. What it returns shares memory with its input.
type Decoder struct {
	Rest []byte
	Err  error
}

// Take reads n bytes.
func (d *Decoder) Take(n int) []byte {
	if n < 0 || n > len(d.Rest) {
		d.Rest, d.Err = nil, errShort
		return nil
	}
	taken := d.Rest[:n:n]
	d.Rest = d.Rest[n:]
	return taken
}

func unsigned(bigEndian []byte) (n uint64) {
	for _, b := range bigEndian {
		n = n<<8 | uint64(b)
	}
	return n
}

// Octet reads one byte, which may hold several bits.
func (d *Decoder) Octet() byte { return byte(unsigned(d.Take(1))) }

// Short reads 16 bits.
func (d *Decoder) Short() uint16 { return uint16(unsigned(d.Take(2))) }

// Long reads 32 bits.
func (d *Decoder) Long() uint32 { return uint32(unsigned(d.Take(4))) }

// LongLong reads 64 bits.
func (d *Decoder) LongLong() uint64 { return unsigned(d.Take(8)) }

// ShortString reads up to 255 bytes.
func (d *Decoder) ShortString() []byte { return d.Take(int(d.Octet())) }

// LongString reads bytes with a 32-bit length, as a table has too.
func (d *Decoder) LongString() []byte { return d.Take(int(d.Long())) }

// MaxShortString is the longest that a name or a property can be.
const MaxShortString = 255

// AppendShortString appends s, cut to MaxShortString.
func AppendShortString[S string | []byte](dst []byte, s S) []byte {
	s = s[:min(len(s), MaxShortString)]
	return append(append(dst, byte(len(s))), s...)
}

// AppendLongString appends s with a 32-bit length.
func AppendLongString[S string | []byte](dst []byte, s S) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}
