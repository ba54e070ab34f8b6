package main

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
	"github.com/antidote-mq/antidote/internal/broker"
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

func (s *session) newPage(limit int, heading ...string) *page {
	if s.screen.Width > 0 && !s.asJSON && !s.cmd.Flags().Changed("limit") {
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

func deadLetters(n int) string { return plural(n, "dead letter") }

func addWholeFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("full", false, "show all of a long body")
}

const unmaskFlag = "unmask"

// addUnmaskFlag adds the flag that sets [operator.Operator.Unmask].
func addUnmaskFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(unmaskFlag, false, "show and search what is masked; the audit log records that")
}

// messageView is one message in full.
type messageView struct {
	id, title           string
	bodiless            bool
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
		_ = table(nil, convert(rows, func(row []string) []string { return append([]string{""}, row...) }))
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
	section("History", convert(m.history, historyRow), screen.NarrowTable)
	section("Headers", convert(m.headers, fieldRow), screen.Table)
	section("Properties", convert(m.properties, fieldRow), screen.Table)
	if about, body := readable(m.body, m.whole); !m.bodiless {
		paragraph(terminal.Plain, "Body ("+about+")", cmp.Or(body, "\n"))
	}
	_, err := text.WriteTo(s.screen.To)
	return err
}

// sparedWords says why an attempt was spared. The console's timeline.js has the same words.
var sparedWords = map[policy.Spare]string{
	policy.SparedPause:      "the queue was paused",
	policy.SparedDisable:    "the queue was disabled",
	policy.SparedHealth:     "the health check was failing",
	policy.SparedGroup:      "its group was paused",
	policy.SparedBusy:       "the app was busy",
	policy.SparedRule:       "the rule says so",
	policy.SparedNotAlone:   "it may not be the cause",
	policy.SparedBrownout:   "good messages needed many tries",
	policy.SparedManyFail:   "many others failed too",
	policy.SparedNoEvidence: "nothing else had succeeded",
}

func historyRow(e policy.Entry) []string {
	outcome := string(e.Outcome)
	if !e.Charged {
		outcome += ", free"
	}
	if e.Rule > 0 {
		outcome += ", rule " + strconv.Itoa(e.Rule)
	}
	if e.Spared != "" {
		outcome += ", spared: " + cmp.Or(sparedWords[e.Spared], string(e.Spared))
	}
	return []string{"#" + strconv.Itoa(e.Attempt), fromNow(e.Time), e.Replica, outcome, terminal.Clip(e.Error, maxTextCell)}
}

func fieldRow(f broker.Field) []string { return []string{f.Name, f.Text} }

// readable returns a body as indented JSON, as text or as a hex dump, and says which.
func readable(body []byte, whole bool) (about, text string) {
	size, kind, most := english.Plural(len(body), "byte", ""), "text", maxTextBody
	var indented bytes.Buffer
	switch nested := bytes.Count(body, []byte("{")) + bytes.Count(body, []byte("[")); {
	case len(body) == 0:
		return "empty", ""
	case !utf8.Valid(body) || slices.Contains(body, 0):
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
