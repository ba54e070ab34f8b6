package terminal

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestASpoolKeepsTheOrderAndLeavesNoFile(t *testing.T) {
	for _, room := range []bool{true, false} {
		dir := t.TempDir()
		t.Setenv("TMPDIR", map[bool]string{true: dir, false: filepath.Join(dir, "missing")}[room])
		reader, writer := io.Pipe()
		spool, read := NewSpool(writer), make(chan []byte, 1)
		readAll := func() { all, _ := io.ReadAll(reader); read <- all }
		if !room {
			go readAll()
		}
		var want bytes.Buffer
		for i := range 20_000 {
			// With room, half is written before anything is read.
			if room && i == 10_000 {
				go readAll()
			}
			fmt.Fprintln(io.MultiWriter(spool, &want), "line", i)
		}
		left, _ := os.ReadDir(dir)
		if err := errors.Join(spool.Close(t.Context()), writer.Close()); err != nil || !bytes.Equal(<-read, want.Bytes()) || len(left) > 0 {
			t.Errorf("with room %v: the text differs, or %v, or it left %v", room, err, left)
		}
	}
}

func TestOnlyATerminalGetsColourAndCutRows(t *testing.T) {
	t.Parallel()
	for want, screen := range map[string]Screen{
		"A    B\nlong\\u001b[2J\\n":       {},
		"\x1b[1mA    B\x1b[0m\nlong\\u0…": {Width: 8, colour: true},
	} {
		var got bytes.Buffer
		screen.To = &got
		if err := screen.NarrowTable([]string{"A    B"}, [][]string{{"long\x1b[2J\n"}}); err != nil || got.String() != want+"\n" {
			t.Errorf("got %q, want %q", &got, want)
		}
	}
}
