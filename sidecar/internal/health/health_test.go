package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestOnlyLastingChangesAreReported(t *testing.T) {
	// Each sign is one second's check, and what it reports.
	for checks, want := range map[string]string{
		"+++":       "+..",
		"---+":      "-..+",
		"+-+-+-+":   "+......",
		"+---+-+--": "+.-.+...-",
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			start, got := time.Now(), []byte(strings.Repeat(".", len(checks)))
			second := func() int { return int(time.Since(start) / time.Second) }
			poll(ctx, func() error {
				if second() == len(checks) {
					cancel()
				} else if checks[second()] == '+' {
					return nil
				}
				return errors.New("down")
			}, func(err error) {
				if got[second()] = '-'; err == nil {
					got[second()] = '+'
				}
			})
			if string(got) != want {
				t.Errorf("%s reports %s, want %s", checks, got, want)
			}
		})
	}
}

type silentApp struct{}

func (silentApp) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestACheckFailsAfterTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		if err := check(t.Context(), silentApp{}, "http://app/"); err == nil || time.Since(start) != 2*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestOnlyA2xxPassesAndNoSecretIsLogged(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "hunter2" || r.FormValue("key") != "hunter2":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/up":
			w.WriteHeader(http.StatusNoContent)
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/up?key=hunter2", http.StatusFound)
		case r.URL.Path == "/echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, r.RequestURI+"\r\n\r\n")
			conn.Close()
		default:
			http.Error(w, r.RequestURI, http.StatusServiceUnavailable)
		}
	}))
	defer app.Close()
	untrusted, gone := httptest.NewTLSServer(nil), httptest.NewServer(nil)
	defer untrusted.Close()
	gone.Close()

	for url, want := range map[string]string{
		app.URL + "/up": "passes", app.URL + "/moved": "HTTP 302", app.URL + "/down": "HTTP 503", app.URL + "/echo": "no valid http reply",
		untrusted.URL: "certificate", gone.URL: "refused",
	} {
		core, logs := observer.New(zap.InfoLevel)
		answers := make(chan bool, 2)
		stop := Watch(strings.Replace(url, "//", "//hunter2:hunter2@", 1)+"?key=hunter2", zap.New(core), func(passes bool) { answers <- passes })
		passes := <-answers
		stop()
		line := logs.All()[0]
		if said := fmt.Sprint(line.Message, line.ContextMap()); passes != (want == "passes") || !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s: passes is %t; want %q and no secret in: %s", url, passes, want, said)
		}
	}
}
