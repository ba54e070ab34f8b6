package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
)

// Pulled returns the queues that the pull door serves.
func (c Config) Pulled() (names []string) {
	for _, q := range c.Queues {
		if q.Pull && c.HTTP != "" {
			names = append(names, q.Name)
		}
	}
	return names
}

// CheckPullAccess refuses a pull door that other machines could use freely, or that
// http_group would not protect. It is no part of [Load], as only the sidecar opens that door.
func (c Config) CheckPullAccess() error {
	_, socket := SocketPath(c.HTTP)
	if c.HTTPGroup != "" && c.HTTP != "" && !socket {
		return fmt.Errorf("http_group: it cannot limit who calls %s; set http to unix:PATH, or remove it", c.HTTP)
	}
	if c.TokenFile != "" {
		_, err := ReadToken(c.TokenFile)
		return err
	}
	if len(c.Pulled()) > 0 && !socket && !IsLoopback(c.HTTP) {
		return fmt.Errorf("http: other machines could take messages from %s; set token_file, "+
			"or keep http on 127.0.0.1 and give probes and Prometheus a metrics address", c.HTTP)
	}
	return nil
}

// IsLoopback reports whether a host, with or without a port, can mean only this
// machine. It asks no resolver.
func IsLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// ReadToken reads the bearer token in token_file.
func ReadToken(path string) (string, error) {
	secret, err := ReadSecret(path)
	switch {
	case errors.Is(err, errEmpty):
		err = fmt.Errorf("%w; want a token, such as `openssl rand -hex 32` prints", err)
	case err != nil:
	case strings.ContainsFunc(secret, func(c rune) bool { return c <= ' ' || c > '~' }):
		err = errors.New("want one line of ASCII with no spaces")
	default:
		return secret, nil
	}
	return "", fmt.Errorf("token_file: %w", err)
}
