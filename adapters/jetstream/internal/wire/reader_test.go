package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// transcript reads to the end, and describes each frame and the last error.
func transcript(r *Reader) (frames []string, raw []byte, err error) {
	for {
		f, err := r.Next()
		if err != nil {
			return frames, raw, err
		}
		raw = append(raw, f.Raw...)
		frames = append(frames, fmt.Sprintf("%d|%s|%s|%s|%s|%s|%d|%s", f.Verb, f.Subject, f.Reply, f.SID, f.Header, f.Body, f.Limit, f.Text))
	}
}

var wellFormed = []struct {
	side        func(io.Reader) *Reader
	input, want string
}{
	{FromClient, "PUB a 2\r\nhi\r\n", "2|a||||hi|0|"},
	{FromClient, "pub\ta  b   0 \n\r\n", "2|a|b||||0|"},
	{FromClient, "HPUB a b 3 7\r\nhdr\r\n\r\n\r\n", "2|a|b||hdr|\r\n\r\n|0|"},
	{FromClient, "HPUB a 3 3\r\nhdr\r\n", "2|a|||hdr||0|"},
	{FromClient, "SUB a.* 1\r\n", "3|a.*||1|||0|"},
	{FromClient, "Sub a workers 12\r\n", "3|a||12|||0|"},
	{FromClient, "UNSUB 1 \r\n", "4|||1|||0|"},
	{FromClient, "UNSUB 1 5\r\n", "4|||1|||5|"},
	{FromClient, "UNSUB 1 -1\r\n", "4|||1|||0|"},
	{FromClient, "CONNECT{\"a\": 1}\r\n", "1||||||0|{\"a\": 1}"},
	{FromClient, "PING\r\n", "7||||||0|"},
	{FromServer, "MSG a 1 2\r\nhi\r\n", "6|a||1||hi|0|"},
	{FromServer, "HMSG a 1 b  3 5\r\nhdrhi\r\n", "6|a|b|1|hdr|hi|0|"},
	{FromServer, "INFO {} \r\n", "5||||||0|{}"},
	{FromServer, "-ERR 'no'\r\n", "10||||||0|'no'"},
}

func TestWellFormedFrames(t *testing.T) {
	for _, c := range wellFormed {
		got, _, err := transcript(c.side(strings.NewReader(c.input)))
		if !slices.Equal(got, []string{c.want}) || !errors.Is(err, io.EOF) {
			t.Errorf("%q: got %q and %v, want %q", c.input, got, err, c.want)
		}
	}
}

var malformed = map[string]string{
	"AMQP\x00\x00\x09\x01":                     "want the NATS client protocol",
	"GET / HTTP/1.1\r\n":                       "want the NATS client protocol",
	"MSG a 1 0\r\n\r\n":                        "want the NATS client protocol",
	"\r\n":                                     "want the NATS client protocol",
	"\x16\x03\x01\x02\x00":                     "does not speak TLS",
	"PUB\r\n":                                  "want PUB subject",
	"PUBa 0\r\n\r\n":                           "want PUB subject",
	"PUB a -1\r\n":                             "want PUB subject",
	"PUB a 99999999999999999999\r\n":           "want PUB subject",
	"PUB a b c 0\r\n\r\n":                      "want PUB subject",
	"HPUB a 5 4\r\n":                           "want HPUB subject",
	"SUB a\r\n":                                "want SUB subject",
	"PUB a\r 12\n":                             "carriage return",
	"PUB a 1\r\nhi\r\n":                        "stated size",
	"PUB a 1048577\r\n":                        "Maximum Payload Violation",
	"SUB " + strings.Repeat("a", 2*65536):      "Maximum Control Line Exceeded",
	"PING" + strings.Repeat(" ", 65536) + "\n": "Maximum Control Line Exceeded",
}

func limited(r *Reader) *Reader {
	r.MaxPayload = func() int { return 1 << 20 }
	return r
}

func TestMalformedInputIsRefusedWithoutWaitingForMore(t *testing.T) {
	for input, want := range malformed {
		endless := io.MultiReader(strings.NewReader(input), iotest.ErrReader(errors.New("read past the fault")))
		_, err := limited(FromClient(endless)).Next()
		if v, ok := errors.AsType[Violation](err); !ok || !strings.Contains(string(v), want) {
			t.Errorf("%.40q: got %v, want a violation with %q", input, err, want)
		}
	}
}

func TestMemoryFollowsWhatArrives(t *testing.T) {
	r := FromClient(strings.NewReader("PUB a 999999999\r\nshort"))
	if _, err := r.Next(); !errors.Is(err, io.ErrUnexpectedEOF) || len(r.buffer) != bufferSize {
		t.Errorf("got %v with a buffer of %d bytes", err, len(r.buffer))
	}

	body := bytes.Repeat([]byte("x"), 2*keptSize)
	r = FromServer(bytes.NewReader(AppendMsg(nil, "a", "1", nil, nil, body)))
	if f, err := r.Next(); err != nil || string(f.Subject) != "a" || !bytes.Equal(f.Body, body) {
		t.Fatalf("a large message came wrong: %v", err)
	}
	if _, err := r.Next(); !errors.Is(err, io.EOF) || len(r.buffer) != bufferSize {
		t.Errorf("after a large message: %v, and a buffer of %d bytes", err, len(r.buffer))
	}
}

func TestMatches(t *testing.T) {
	for pattern, want := range map[string]bool{
		"a.b.c": true, "a.*.c": true, "a.>": true, ">": true, "a.b.*": true,
		"a.b": false, "a.*": false, "a.b.c.>": false, "a.b.c*": false, "b.>": false, "a.>.c": false,
	} {
		if got := Matches(pattern, "a.b.c"); got != want {
			t.Errorf("Matches(%q, a.b.c) = %v", pattern, got)
		}
	}
}

// FuzzReader checks that frames add up to the input, however it is cut into reads.
func FuzzReader(f *testing.F) {
	for _, c := range wellFormed {
		f.Add([]byte(c.input + c.input + c.input[:len(c.input)-1]))
	}
	for input := range malformed {
		f.Add([]byte("PING\r\n" + input[:min(len(input), 100)]))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, side := range []func(io.Reader) *Reader{FromClient, FromServer} {
			whole, raw, err := transcript(limited(side(bytes.NewReader(input))))
			if !bytes.HasPrefix(input, raw) || errors.Is(err, io.EOF) != (len(raw) == len(input)) {
				t.Fatalf("read %q of the input, then %v", raw, err)
			}
			if bytewise, _, _ := transcript(limited(side(iotest.OneByteReader(bytes.NewReader(input))))); !slices.Equal(whole, bytewise) {
				t.Fatalf("at once: %q; byte by byte: %q", whole, bytewise)
			}
		}
	})
}
