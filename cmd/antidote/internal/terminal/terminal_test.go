package terminal

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"café 注文 🙂":              "café 注文 🙂",
		"\x1b[2Jgone\a":          `\u001b[2Jgone\u0007`,
		"a\r\nb\tc":              `a\u000d\nb\tc`,
		"\u009b31m\x7f":          `\u009b31m\u007f`,
		"\u202edesrever\u2028":   `\u202edesrever\u2028`,
		"raw \x9b and \xff byte": `raw \ufffd and \ufffd byte`,
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	var every []rune
	for r := range rune(0x2100) {
		every = append(every, '\\', r)
	}
	var out strings.Builder
	if err := json.NewEncoder(Writer(&out)).Encode(string(every)); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsAny(out.String(), "\x7f\u009b\u202e") {
		t.Error("a control character got through")
	}
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != string(every) {
		t.Errorf("the text changed (%v)", err)
	}
}
