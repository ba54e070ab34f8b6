// Package terminal keeps text from producers, apps and operators from acting on
// the terminal that shows it.
package terminal

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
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

// Style is how a line looks on a terminal that has colour.
type Style string

// The styles.
const (
	Plain Style = ""
	Bold  Style = "1"
	Faint Style = "2"
	Red   Style = "31"
	Green Style = "32"
)

// Screen prints for a person. It escapes all text as [Writer] does, and adds
// colour only on a terminal.
type Screen struct {
	To     io.Writer // what lies under any Writer
	Width  int       // zero if it is not a terminal
	colour bool
}

// Of returns the screen that w writes to.
func Of(w io.Writer) Screen {
	if safe, ok := w.(writer); ok {
		w = safe.Writer
	}
	s := Screen{To: w}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		// A terminal that does not know its size says zero.
		if s.Width, _, _ = term.GetSize(int(f.Fd())); s.Width <= 0 {
			s.Width = 80
		}
		s.colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return s
}

// IsPipe reports whether another program reads the screen, at its own pace.
func (s Screen) IsPipe() bool {
	f, ok := s.To.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

func (s Screen) styled(style Style, text string) string {
	text = string(escape([]byte(text)))
	if !s.colour || style == Plain {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Say prints one line.
func (s Screen) Say(style Style, format string, args ...any) error {
	_, err := io.WriteString(s.To, s.styled(style, Line(fmt.Sprintf(format, args...)))+"\n")
	return err
}

// Table prints rows in aligned columns, under a heading unless that is nil.
func (s Screen) Table(heading []string, rows [][]string) error {
	s.Width = 0
	return s.NarrowTable(heading, rows)
}

// NarrowTable is Table with each row cut to the width of a terminal.
func (s Screen) NarrowTable(heading []string, rows [][]string) error {
	var aligned bytes.Buffer
	columns, style := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0), Plain
	if heading != nil {
		rows, style = append([][]string{heading}, rows...), Bold
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Line(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
	var text strings.Builder
	for line := range strings.Lines(aligned.String()) {
		if line = strings.TrimRight(line, " \n"); s.Width > 0 {
			line = Clip(line, s.Width)
		}
		text.WriteString(s.styled(style, line) + "\n")
		style = Plain
	}
	_, err := io.WriteString(s.To, text.String())
	return err
}

// Clip returns at most n characters, of which the last says if there were more.
func Clip(text string, n int) string {
	if utf8.RuneCountInString(text) <= n {
		return text
	}
	return fmt.Sprintf("%.*s…", n-1, text)
}
