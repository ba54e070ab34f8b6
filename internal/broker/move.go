package broker

import "cmp"

// Move replaces messages with copies in the one order that cannot lose any: it stores
// a copy of each original, and then removes only the originals whose copies the
// broker has confirmed. A crash in between leaves a message twice.
//
// store returns an error for each original, which is nil for a confirmed copy. remove
// gets those originals in order, and is not called if there are none. Move returns
// the error of remove, or else the first error of store.
func Move[T any](originals []T, store func([]T) []error, remove func([]T) error) error {
	errs := store(originals)
	var copied []T
	for i, err := range errs {
		if err == nil {
			copied = append(copied, originals[i])
		}
	}
	if len(copied) == 0 {
		return cmp.Or(errs...)
	}
	return cmp.Or(remove(copied), cmp.Or(errs...))
}
