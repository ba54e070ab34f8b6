package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// AppendMsg appends a MSG, or an HMSG if there is a header.
func AppendMsg(to []byte, subject, sid string, reply, header, body []byte) []byte {
	if len(header) > 0 {
		to = append(to, 'H')
	}
	to = append(append(append(append(append(to, "MSG "...), subject...), ' '), sid...), ' ')
	if len(reply) > 0 {
		to = append(append(to, reply...), ' ')
	}
	if len(header) > 0 {
		to = append(strconv.AppendInt(to, int64(len(header)), 10), ' ')
	}
	to = append(strconv.AppendInt(to, int64(len(header)+len(body)), 10), crlf...)
	return append(append(append(to, header...), body...), crlf...)
}

// PubFrame returns a PUB. Its reply may be empty.
func PubFrame(subject, reply string, body []byte) []byte {
	return fmt.Appendf(nil, "PUB %s %s %d\r\n%s\r\n", subject, reply, len(body), body)
}

// UnsubFrame returns an UNSUB, which applies at once if limit is 0.
func UnsubFrame(sid string, limit int) []byte {
	return fmt.Appendf(nil, "UNSUB %s %d\r\n", sid, limit)
}

// ErrFrame returns an -ERR, with text on one line.
func ErrFrame(text string) []byte {
	return fmt.Appendf(nil, "-ERR '%s'\r\n", strings.Join(strings.Fields(text), " "))
}
