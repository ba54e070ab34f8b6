package broker

import (
	"encoding/json"
	"strings"
)

// Fields are headers or properties. In JSON they are an object, in which a name
// that repeats has an array of its values.
type Fields []Field

// MarshalJSON implements [json.Marshaler].
func (fields Fields) MarshalJSON() ([]byte, error) {
	values := map[string][]any{}
	for _, f := range fields {
		// Names that differ only in bytes that JSON cannot hold would be one key twice.
		name := strings.ToValidUTF8(f.Name, "\uFFFD")
		if f.JSON != nil {
			values[name] = append(values[name], f.JSON)
		} else {
			values[name] = append(values[name], f.Text)
		}
	}
	object := make(map[string]any, len(values))
	for name, all := range values {
		if object[name] = all; len(all) == 1 {
			object[name] = all[0]
		}
	}
	return json.Marshal(object)
}
