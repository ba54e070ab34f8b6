package broker

import "strings"

// Find returns a field's first value, whatever the letter case of its name.
func Find(fields []Field, name string) string {
	for _, f := range fields {
		if strings.EqualFold(f.Name, name) {
			return f.Text
		}
	}
	return ""
}
