package main

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

// How messages are shown to a person.

const (
	terminalPage = 20
	// rowsAtOnce is how many rows are aligned with each other and printed together.
	rowsAtOnce             = 500
	maxIDCell, maxTextCell = 40, 200
	// Bodies are cut to about a screen or two.
	maxTextBody, maxBinaryBody = 4 << 10, 256
	// maxIndented keeps deep nesting, whose indents grow with its square, from filling memory.
	maxIndented = 1000
)

// page is a table that is printed as soon as it is full.
type page struct {
	screen       terminal.Screen
	heading      []string
	rows         [][]string
	count, limit int
}

func (s *session) newPage(cmd *cobra.Command, limit int, heading ...string) *page {
	if s.screen.Width > 0 && !s.asJSON && !cmd.Flags().Changed("limit") {
		limit = terminalPage
	}
	return &page{screen: s.screen, heading: heading, limit: limit}
}

func (p *page) full() bool { return p.limit > 0 && p.count == p.limit }

func (p *page) add(cells ...string) error {
	p.rows = append(p.rows, cells)
	if p.count++; p.full() || len(p.rows) == rowsAtOnce {
		return p.flush()
	}
	return nil
}

func (p *page) flush() error {
	if len(p.rows) == 0 {
		return nil
	}
	defer func() { p.heading, p.rows = nil, nil }()
	return p.screen.NarrowTable(p.heading, p.rows)
}

func deadLetters(n int) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, "dead letter", "")
}

func when(t time.Time) string {
	return humanize.Time(t) + " (" + t.UTC().Format(time.RFC3339) + ")"
}

func addWholeFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("full", false, "show all of a long body")
}

// messageView is one message in full.
type messageView struct {
	title               string
	follows, whole      bool
	facts               [][]string
	lastError           string
	history             []policy.Entry
	headers, properties operator.Fields
	body                []byte
}

// showMessage prints a message in full. It indents all that a producer or an app wrote,
// so none of it passes for antidote's words.
func (s *session) showMessage(m messageView) error {
	var text bytes.Buffer
	screen := s.screen
	screen.To = &text
	section := func(title string, rows [][]string, table func([]string, [][]string) error) {
		if len(rows) == 0 {
			return
		}
		if text.Len() > 0 || m.follows {
			text.WriteByte('\n')
		}
		_ = screen.Say(terminal.Bold, "%s", title)
		for i, row := range rows {
			rows[i] = append([]string{""}, row...)
		}
		_ = table(nil, rows)
	}
	paragraph := func(style terminal.Style, title, lines string) {
		if lines != "" {
			text.WriteByte('\n')
			_ = screen.Say(terminal.Bold, "%s", title)
		}
		for line := range strings.Lines(lines) {
			_ = screen.Say(style, "  %s", strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		}
	}
	section(m.title, m.facts, screen.Table)
	paragraph(terminal.Red, "Last error", m.lastError)
	section("History", historyRows(m.history), screen.NarrowTable)
	section("Headers", fieldRows(m.headers), screen.Table)
	section("Properties", fieldRows(m.properties), screen.Table)
	about, body := readable(m.body, m.whole)
	paragraph(terminal.Plain, "Body ("+about+")", cmp.Or(body, "\n"))
	_, err := text.WriteTo(s.screen.To)
	return err
}

func historyRows(history []policy.Entry) (rows [][]string) {
	for _, e := range history {
		outcome := string(e.Outcome)
		if !e.Charged {
			outcome += ", free"
		}
		rows = append(rows, []string{"#" + strconv.Itoa(e.Attempt), humanize.Time(e.Time), e.Replica, outcome, terminal.Clip(e.Error, maxTextCell)})
	}
	return rows
}

func fieldRows(fields operator.Fields) (rows [][]string) {
	for _, f := range fields {
		rows = append(rows, []string{f.Name, f.Text})
	}
	return rows
}

// readable returns a body as indented JSON, as text or as a hex dump, and says which.
func readable(body []byte, whole bool) (about, text string) {
	size, kind, most := english.Plural(len(body), "byte", ""), "text", maxTextBody
	var indented bytes.Buffer
	switch nested := bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("[")); {
	case len(body) == 0:
		return "empty", ""
	case isBinary(body):
		kind, most = "binary", maxBinaryBody
	case nested <= maxIndented && json.Indent(&indented, body, "", "  ") == nil:
		kind, body = "JSON", indented.Bytes()
	}
	about = fmt.Sprintf("%s of %s", size, kind)
	if len(body) > most && !whole {
		about, body = about+"; --full shows the rest", body[:most]
	}
	if kind == "binary" {
		return about, hex.Dump(body)
	}
	return about, strings.ToValidUTF8(string(body), "")
}

func isBinary(body []byte) bool { return !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0 }
