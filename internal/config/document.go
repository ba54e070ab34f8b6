package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 1 << 20

// readDocument returns the root of the file's YAML, or nil if it holds nothing.
func readDocument(path string) (*yaml.Node, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, err
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(path, data, err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second YAML document begins here; want only one", path, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func readBounded(path string) ([]byte, error) {
	if strings.Contains(path, "://") {
		return nil, errors.New("--config or ANTIDOTE_CONFIG: want the path of a file, not a URL")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: want a file of at most 1 MiB", path)
	}
	return data, nil
}

// usualCauses explain syntax errors that the parser reports obscurely.
var usualCauses = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "this line is indented with a tab; YAML wants spaces"},
	{regexp.MustCompile(`(?m)^([^#"'\n]* )?[\[{][^#"'\n]*\$\{`), "put quotes around a value that has ${NAME} inside { } or [ ]"},
	{regexp.MustCompile(`(?m)^[^#"'\n]*\x{A0}`), "this line has a no-break space, as text copied from a page may; type a plain one"},
	{regexp.MustCompile(`(?m)^[^#"'\n]*\b(error|subject): +\*[^,}\n]*[*.]`), "put quotes around a glob that begins with *"},
	{regexp.MustCompile(`(?m)^[^#"'\n]*\bgroup_by: +header: `), "write header:NAME with no space after its colon"},
	{regexp.MustCompile("(?m)^```"), "this line is a Markdown fence; remove it"},
}

var parserError = regexp.MustCompile(`^yaml:(?: line (\d+):)? `)

func syntaxError(path string, data []byte, err error) error {
	for _, cause := range usualCauses {
		if at := cause.pattern.FindIndex(data); at != nil {
			return fmt.Errorf("%s:%d: %s", path, 1+bytes.Count(data[:at[0]], []byte("\n")), cause.advice)
		}
	}
	problem := err.Error()
	if match := parserError.FindStringSubmatch(problem); match != nil {
		path, problem = strings.TrimSuffix(path+":"+match[1], ":"), problem[len(match[0]):]
	}
	// The parser names the anchor, which may be a password that begins with *.
	if strings.HasPrefix(problem, "unknown anchor") {
		problem = "an alias (*name) has no anchor (&name) before it; put quotes around a value that begins with *"
	}
	return fmt.Errorf("%s: not valid YAML: %s", path, problem)
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
