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
func (o output) result(value any, line string) error {
	if o.asJSON {
		return o.json(value)
	}
	_, err := fmt.Fprintln(o, terminal.Line(line))
	return err
}
