package rig

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Mutant builds antidote with one piece of text in one file replaced, and returns
// the program's path. The file is named from the module's root, and is not changed.
func Mutant(t testing.TB, file, text, replacement string) string {
	t.Helper()
	path := filepath.Join(moduleRoot(t), file)
	source, err := os.ReadFile(path)
	must(t, "read the source", err)
	if n := strings.Count(string(source), text); n != 1 {
		t.Fatalf("%s has %q %d times, want once", file, text, n)
	}
	mutated := WriteFile(t, "mutant.go", strings.Replace(string(source), text, replacement, 1))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: mutated}})
	must(t, "describe the overlay", err)
	program, err := Build(antidote, "mutant-"+filepath.Base(t.Name()), "-overlay", WriteFile(t, "overlay.json", string(overlay)))
	must(t, "build the mutant", err)
	return program
}
