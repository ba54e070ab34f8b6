package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

const (
	socketScheme = "unix:"
	// maxSocketPath is what macOS allows, which is a little less than Linux does.
	maxSocketPath = 103
)

// SocketPath returns the path of an address that names a Unix socket.
func SocketPath(address string) (path string, ok bool) {
	return strings.CutPrefix(address, socketScheme)
}

// addressOrSocket is an address, or unix: and a path. The path must be absolute, so
// that every command finds the same file, and none is an abstract socket, which has no mode.
var addressOrSocket = syntax[string]{kind: address.kind, parse: func(s string) (string, error) {
	path, ok := SocketPath(s)
	if !ok {
		hostAndPort, err := address.parse(s)
		if err != nil {
			return "", fmt.Errorf("%w; a Unix socket is written as unix:/run/antidote/http.sock", err)
		}
		return hostAndPort, nil
	}
	path, err := text("file").parse(filepath.Clean(path))
	switch {
	case err != nil:
		return "", err
	case !filepath.IsAbs(path):
		return "", errors.New("want an absolute path after unix:, such as unix:/run/antidote/http.sock")
	case len(path) > maxSocketPath:
		return "", fmt.Errorf("want a socket's path of at most %d bytes", maxSocketPath)
	}
	return socketScheme + path, nil
}}
