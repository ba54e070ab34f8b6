package operator

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/antidote-mq/antidote/internal/broker"
)

func readOne(t *testing.T, file string) Edit {
	t.Helper()
	edits, err := ReadEdits(strings.NewReader(file))
	must(t, err)
	return edits[0]
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	const clean = `{"id":"a","body_text":"é"}` + "\n" + `{"id":"b","subject":"s"}` + "\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for _, file := range []string{
		clean, "\uFEFF" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n\r\n"), strings.TrimSpace(clean),
		strings.ReplaceAll(clean, ",", ",\n  "), strings.ReplaceAll(clean, `"id"`, `"ID"`),
	} {
		edits, err := ReadEdits(strings.NewReader(file))
		if err != nil || len(edits) != 2 || !edits[0].same(Edit{ID: "a", BodyText: new("é")}) || !edits[1].same(Edit{ID: "b", Subject: new("s")}) {
			t.Errorf("%q: got %+v, %v", file, edits, err)
		}
	}
}

func TestABadLineIsNamedAndNotQuoted(t *testing.T) {
	t.Parallel()
	for line, says := range map[string]string{
		`{"id":"b","body_text":"secret}`:            "not valid JSON",
		`{"id":"b","body_json":{secret}}`:           "not valid JSON",
		`{"id":"b","body":"secret"}`:                `no field "body"`,
		`{"id":"b","body_base64":"a secret"}`:       "not base64",
		`{"id":"b","body_text":{"secret":1}}`:       "body_text cannot be a JSON object",
		`{"id":"b","body_json":null}`:               "body_json is null",
		`{"id":"b","body_text":"secret` + "\xe9\"}": "UTF-8",
		`{"body_text":"secret"}`:                    "no id",
		`{"id":"b","format":2,"secret":1}`:          "newer version",
		`[{"id":"secret"}]`:                         "no array",
	} {
		_, err := ReadEdits(strings.NewReader(`{"id":"a"}` + "\n\n" + line + "\n"))
		if !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "line 3: ") || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want line 3 and %q", line, err, says)
		}
	}
}

func TestEditableBodiesAreReadableAndComeBackExact(t *testing.T) {
	t.Parallel()
	var file bytes.Buffer
	for _, body := range []string{"{ \"cents\": 19.90,\n \"to\": \"\\u00e9<\" }", `{"id":9007199254740993}`, `{"cut`, `12`, "", "\xff\x00"} {
		line, err := json.Marshal(DeadLetter{ID: "a", Body: []byte(body)}.Editable())
		must(t, err)
		file.Write(append(line, '\n'))
		if got, err := readOne(t, strings.ReplaceAll(string(line), "19.90", "19.9")).body([]byte(body)); err != nil || string(got) != body {
			t.Errorf("%q came back as %q, %v", body, got, err)
		}
	}
	const golden = "testdata/editable-v1.jsonl"
	if *update {
		must(t, os.WriteFile(golden, file.Bytes(), 0o644))
	}
	want, err := os.ReadFile(golden)
	must(t, err)
	if diff := cmp.Diff(string(want), file.String()); diff != "" {
		t.Errorf("users keep these lines in files (-want +got):\n%s", diff)
	}
}

func TestTheFormThatWasEditedGivesTheBody(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]string{
		`"subject":"s"`: `{}`,
		`"body_base64":"e30=","body_json":{"a": 1}`: `{"a":1}`,
		`"body_base64":"bmV3","body_json":{ }`:      `new`,
		`"body_base64":""`:                          ``,
		`"body_text":"{ }"`:                         `{ }`,
	} {
		if got, err := readOne(t, `{"id":"a",`+fields+`}`).body([]byte(`{}`)); err != nil || string(got) != want {
			t.Errorf("%s: got %q and %v, want %q", fields, got, err, want)
		}
	}
	if got, err := readOne(t, `{"id":"a","body_base64":"bmV3","body_text":"other"}`).body([]byte(`{}`)); err == nil {
		t.Errorf("of two new bodies, it took %q", got)
	}
}

func TestOnlyEditedHeadersAreTouched(t *testing.T) {
	t.Parallel()
	was := DeadLetter{Subject: "odd\xff\xfe", Headers: Fields{
		{Name: "big", JSON: []byte("9007199254740993")},
		{Name: "odd", Text: "\xff"},
		{Name: "table", JSON: []byte(`{"a":1,"b":2}`)},
		{Name: "gone", Text: "1"},
		{Name: "tenant", Text: "old"},
	}}
	got, err := readOne(t, `{"id":"a","subject":"odd\ufffd\ufffd",
		"headers":{"big":9007199254740992,"odd":"\ufffd","table":{"b":2,"a":1},"tenant":"new","via":["x", 2]}}`).amendment(was)
	must(t, err)
	want := broker.Amendment{
		Drop: []string{"gone", "tenant"},
		Add:  []broker.Field{{Name: "tenant", Text: "new"}, {Name: "via", Text: "x"}, {Name: "via", Text: "2", JSON: []byte("2")}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAFileOverTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	file := `{"id":"a"}` + strings.Repeat(" ", limit-10)
	_, err := readText(strings.NewReader(file), limit)
	must(t, err)
	if _, err := readText(strings.NewReader(file+" "), limit); !errors.Is(err, ErrBadInput) || !strings.Contains(err.Error(), "larger than 1 MiB") {
		t.Errorf("got %v", err)
	}
}
