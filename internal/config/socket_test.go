package config

import (
	"strings"
	"testing"
)

func TestHTTPMayBeAUnixSocket(t *testing.T) {
	for _, written := range []string{"unix:/run/a/http.sock", "unix:///run/a/http.sock"} {
		c := input{file: "http: " + written, flags: "--queue orders"}.mustLoad(t)
		wantEqual(t, "unix:/run/a/http.sock", c.HTTP)
		if err := c.CheckPullAccess(); err != nil {
			t.Errorf("%s with no token: %v", written, err)
		}
	}
	for flags, want := range map[string]string{
		"--http /run/a/http.sock":                  "is written as unix:/",
		"--http unix:":                             "want an absolute path",
		"--http unix:@antidote":                    "want an absolute path",
		"--http unix:/" + strings.Repeat("a", 103): "at most 103 bytes",
		"--metrics unix:/run/a/metrics.sock":       "host:port",
	} {
		if _, _, err := (input{flags: flags}).load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want one with %q", flags, err, want)
		}
	}
	if err := (input{flags: "--http-group app"}).mustLoad(t).CheckPullAccess(); err == nil || !strings.Contains(err.Error(), "http_group") {
		t.Errorf("a group for a TCP address, which it would not protect: %v", err)
	}
}
