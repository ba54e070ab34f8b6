// Package terminal keeps text from producers, apps and operators from acting on
// the terminal that shows it.
package terminal

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Writer returns a writer that spells out control characters, but for newline
// and tab, as \u001b. JSON that passes through keeps its meaning. Each Write
// must hold whole characters.
func Writer(w io.Writer) io.Writer { return writer{w} }

type writer struct{ io.Writer }

func (w writer) Write(p []byte) (int, error) {
	if _, err := w.Writer.Write(escape(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

func escape(p []byte) []byte {
	var escaped []byte
	copied := 0
	for i := 0; i < len(p); {
		if c := p[i]; c >= ' ' && c <= '~' || c == '\n' || c == '\t' {
			i++
			continue
		}
		r, size := utf8.DecodeRune(p[i:])
		if r == utf8.RuneError && size == 1 || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			escaped = fmt.Appendf(append(escaped, p[copied:i]...), `\u%04x`, r)
			copied = i + size
		}
		i += size
	}
	if escaped == nil {
		return p
	}
	return append(escaped, p[copied:]...)
}

var breaks = strings.NewReplacer("\n", `\n`, "\t", `\t`)

// Line returns text that stays on its line and in its cell of a table.
func Line(text string) string { return string(escape([]byte(breaks.Replace(text)))) }
