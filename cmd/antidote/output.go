package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/terminal"
)

// output is a command's standard output, in the form that the user asked for.
type output struct {
	io.Writer
	asJSON bool
}

// json prints one line.
func (o output) json(value any) error {
	encoder := json.NewEncoder(o)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// result prints the value for a program, or one line for a person.
func (o output) result(value any, text string) error {
	if o.asJSON {
		return o.json(value)
	}
	_, err := fmt.Fprintln(o, terminal.Line(text))
	return err
}

// jsonLines prints each value as one line of JSON.
func jsonLines[T any](out output, values []T) error {
	for _, value := range values {
		if err := out.json(value); err != nil {
			return err
		}
	}
	return nil
}

// printRows prints a list: as JSON Lines, or as a table, or the text for none.
func printRows[T any](out output, rows []T, none string, heading []string, cells func(T) []string) error {
	if out.asJSON {
		return jsonLines(out, rows)
	}
	screen := terminal.Of(out.Writer)
	if len(rows) == 0 {
		return screen.Say(terminal.Plain, "%s", none)
	}
	table := make([][]string, len(rows))
	for i, row := range rows {
		table[i] = cells(row)
	}
	return screen.Table(heading, table)
}
