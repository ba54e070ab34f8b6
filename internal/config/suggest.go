package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var separators = strings.NewReplacer("_", "", "-", "", ".", "", " ", "")

// nearest returns the candidate that name is a likely misspelling of. Letter
// case and separators make no difference, and a longer name may be further off.
func nearest(name string, candidates []string) (string, bool) {
	const maxTypos = 3
	best, least := "", maxTypos+1
	name = separators.Replace(strings.ToLower(name))
	for _, candidate := range candidates {
		plain := separators.Replace(strings.ToLower(candidate))
		if len(name) > len(plain)+maxTypos {
			continue
		}
		if typos := levenshtein.ComputeDistance(name, plain); typos < least && typos <= len(plain)/3 {
			best, least = candidate, typos
		}
	}
	return best, best != ""
}

// schema holds the path of every key that a file may have.
type schema []string

func newSchema(keys []key) schema {
	var top, ofQueue schema
	for _, k := range keys {
		top = append(top, k.path)
		if perQueue(k.path) {
			ofQueue = append(ofQueue, join(entryPath, k.path))
		}
	}
	return append(top, ofQueue...)
}

// names returns what may be written directly in a section.
func (s schema) names(section string) []string {
	var names []string
	for _, path := range s {
		if under(path, section) {
			name, _, _ := strings.Cut(strings.TrimPrefix(path[len(section):], "."), ".")
			names = append(names, strings.TrimSuffix(name, "[]"))
		}
	}
	return slices.Compact(names)
}

// advise says what to write in place of a name that the section does not have.
func (s schema) advise(section, name string) string {
	if strings.Contains(name, ".") && slices.Contains(s, join(section, name)) {
		return "write each part of it as a key of its own, indented under the one before"
	}
	if rightSection, ok := s.rightSection(section, name); ok {
		return "it belongs " + rightSection
	}
	if meant, ok := nearest(name, s.names(section)); ok {
		return fmt.Sprintf("did you mean %s?", meant)
	}
	return "want " + orList(s.names(section))
}

// rightSection says where a misplaced name belongs, preferring the closest section.
func (s schema) rightSection(section, name string) (string, bool) {
	for {
		for _, path := range s {
			parent, _, found := strings.Cut("."+strings.Replace(path, entryPath, queuesPath, 1)+".", "."+name+".")
			if !found || !under(path, section) {
				continue
			}
			if parent == "" {
				return "at the top level", true
			}
			return "under " + parent[1:], true
		}
		if section == "" {
			return "", false
		}
		section = section[:max(strings.LastIndex(section, "."), 0)]
	}
}
