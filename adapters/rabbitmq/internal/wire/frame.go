// Package wire reads and writes AMQP 0-9-1. It decodes as little as it can, and
// leaves the rest as the bytes that were sent: clients disagree on how to
// encode a header, so only bytes pass through unchanged.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// ProtocolHeader opens every connection.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// The types of frame.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	frameStart = 7 // type, channel and size
	frameEnd   = 0xCE
	// Overhead is how much longer a frame is than its payload.
	Overhead = frameStart + 1
	// MinFrameMax is the frame size that every peer accepts.
	MinFrameMax = 4096
	// MaxFrame is the largest frame that is ever read. A broker may exceed the
	// size it agreed to, as it adds headers to messages that were already near it.
	MaxFrame = 8 << 20
	// contentStart is the class, weight and body size before a message's properties.
	contentStart = 12
	classBasic   = 60
)

// ErrSyntax is the cause of every error about bytes that are not AMQP.
var ErrSyntax = errors.New("malformed AMQP")

// Frame is one whole frame, as it was sent.
type Frame []byte

// Type returns one of the types of frame.
func (f Frame) Type() byte { return f[0] }

// Channel returns the frame's channel number.
func (f Frame) Channel() uint16 { return binary.BigEndian.Uint16(f[1:]) }

// Payload returns what the frame carries, in the same memory.
func (f Frame) Payload() []byte { return f[frameStart : len(f)-1] }

// ContentHeader returns the body size and the properties in a frame of type FrameHeader.
func (f Frame) ContentHeader() (bodySize uint64, properties []byte, err error) {
	payload := f.Payload()
	if f.Type() != FrameHeader || len(payload) < contentStart {
		return 0, nil, fmt.Errorf("%w: a content header was due", ErrSyntax)
	}
	return binary.BigEndian.Uint64(payload[4:]), payload[contentStart:], nil
}

// Reader reads frames.
type Reader struct {
	*bufio.Reader
	large []byte // holds a frame that the buffer cannot
}

// NewReader returns a reader with a buffer of its own.
func NewReader(r io.Reader) *Reader { return &Reader{Reader: bufio.NewReaderSize(r, 32<<10)} }

// Ready reports whether Next can return without waiting for the network.
func (r *Reader) Ready() bool {
	start, _ := r.Peek(min(frameStart, r.Buffered()))
	return len(start) == frameStart && frameSize(start) <= int64(r.Buffered())
}

func frameSize(start []byte) int64 { return int64(binary.BigEndian.Uint32(start[3:])) + Overhead }

// Next returns a frame of at most limit bytes, which is valid until the next
// call of Next or Ready.
func (r *Reader) Next(limit int) (Frame, error) {
	start, err := r.Peek(frameStart)
	if err != nil {
		return nil, midFrame(err, len(start) > 0)
	}
	if kind := start[0]; kind != FrameHeartbeat && (kind < FrameMethod || kind > FrameBody) {
		return nil, fmt.Errorf("%w: unknown frame type %d", ErrSyntax, kind)
	}
	size := frameSize(start)
	if size > int64(limit) {
		return nil, fmt.Errorf("%w: a frame of %d bytes is over the limit of %d", ErrSyntax, size, limit)
	}
	frame, err := r.take(int(size))
	if err != nil {
		return nil, midFrame(err, true)
	}
	if frame[size-1] != frameEnd {
		return nil, fmt.Errorf("%w: a frame does not end where its size says", ErrSyntax)
	}
	return frame, nil
}

func (r *Reader) take(n int) ([]byte, error) {
	if n <= r.Size() {
		frame, err := r.Peek(n)
		_, _ = r.Discard(len(frame))
		return frame, err
	}
	if n > len(r.large) {
		r.large = make([]byte, n)
	}
	_, err := io.ReadFull(r, r.large[:n])
	return r.large[:n], err
}

func midFrame(err error, begun bool) error {
	if begun && errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// beginFrame appends the start of a frame, and leaves its size for endFrame to fill in.
func beginFrame(dst []byte, kind byte, channel uint16) []byte {
	return append(binary.BigEndian.AppendUint16(append(dst, kind), channel), 0, 0, 0, 0)
}

func endFrame(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start+3:], uint32(len(dst)-start-frameStart))
	return append(dst, frameEnd)
}

// HeaderFrameSize returns the size of the frame that carries properties.
func HeaderFrameSize(properties []byte) int { return Overhead + contentStart + len(properties) }

// AppendContentHeader appends the frame that precedes a message's body.
func AppendContentHeader(dst []byte, channel uint16, bodySize uint64, properties []byte) []byte {
	out := append(beginFrame(dst, FrameHeader, channel), 0, classBasic, 0, 0)
	return endFrame(append(binary.BigEndian.AppendUint64(out, bodySize), properties...), len(dst))
}

// AppendBody appends body as frames of at most frameMax bytes.
func AppendBody(dst []byte, channel uint16, body []byte, frameMax int) []byte {
	for part := range slices.Chunk(body, frameMax-Overhead) {
		dst = endFrame(append(beginFrame(dst, FrameBody, channel), part...), len(dst))
	}
	return dst
}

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
