package rabbitmq

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func openBroker(t *testing.T, c config.Broker) broker.Broker {
	t.Helper()
	b, err := Open(c, config.Storage{}, zaptest.NewLogger(t))
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

// openQueue returns the adapter's handle on the user's queue, under the login of url.
func openQueue(t *testing.T, user *testbroker.Queue, url string) broker.Queue {
	t.Helper()
	q, err := openBroker(t, config.Broker{URLs: []string{url}, Prefix: user.Prefix}).Queue(user.Name)
	must(t, err)
	return q
}

func TestTLS(t *testing.T) {
	t.Parallel()
	node := testbroker.SharedRabbit(t)
	trusted := config.TLS{CAFile: node.Certs.CAFile, CertFile: node.Certs.ClientCertFile, KeyFile: node.Certs.ClientKeyFile}
	// A handshake that a busy machine cuts short says nothing of the certificates.
	ping := func(url string, settings config.TLS) (err error) {
		b := openBroker(t, config.Broker{URLs: []string{url}, TLS: settings})
		testbroker.Eventually(t, "a handshake that ends", func() bool {
			err = b.Ping(t.Context())
			return !errors.Is(err, context.DeadlineExceeded)
		})
		return err
	}
	must(t, ping(node.TLSURL, trusted))

	otherCA, otherName := trusted, trusted
	otherCA.CAFile, otherName.ServerName = testbroker.NewCerts(t).CAFile, "elsewhere.test"
	wantError(t, ping(node.TLSURL, otherCA), "unknown authority")
	wantError(t, ping(node.TLSURL, otherName), "elsewhere.test")
	wantError(t, ping(strings.Replace(node.TLSURL, "amqps:", "amqp:", 1), config.TLS{}), "does it want TLS?")
}

func TestPasswordFileIsReadAtEachConnect(t *testing.T) {
	t.Parallel()
	user := testbroker.SharedRabbit(t).AddUser(t, testbroker.Permissions{})
	address, err := url.Parse(user.URL)
	must(t, err)
	address.User = nil
	file := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte("stale-secret\n"), 0o600))
	b := openBroker(t, config.Broker{URLs: []string{address.String()}, Username: user.Name, PasswordFile: file})

	err = b.Ping(t.Context())
	wantError(t, err, "username or password")
	if strings.Contains(err.Error(), "stale-secret") {
		t.Fatalf("the error shows the password: %v", err)
	}
	must(t, os.WriteFile(file, []byte(user.Password+"\r\n"), 0o600))
	testbroker.Eventually(t, "a login with the new password", func() bool { return b.Ping(t.Context()) == nil })
}

func TestAnyNodeOfTheListWillDo(t *testing.T) {
	t.Parallel()
	user := testbroker.NewQueue(t, testbroker.Classic)
	one, two := testbroker.NewProxy(t, user.Addr()), testbroker.NewProxy(t, user.Addr())
	b := openBroker(t, config.Broker{URLs: []string{user.Via(one), user.Via(two)}})
	reached := func() bool { return b.Ping(t.Context()) == nil }

	one.Close()
	must(t, b.Ping(t.Context()))
	two.Close()
	testbroker.Eventually(t, "the loss of both nodes", func() bool { return !reached() })
	one.Open()
	testbroker.Eventually(t, "the first node", reached)
}

func TestABadURLIsNotQuoted(t *testing.T) {
	t.Parallel()
	_, err := Open(config.Broker{URLs: []string{"amqp://app:secret@host:port/"}}, config.Storage{}, zaptest.NewLogger(t))
	wantError(t, err, "URL 1 is not a valid")
	if strings.Contains(err.Error(), "secret") {
		t.Fatalf("the error shows the password: %v", err)
	}
}
