package jetstream

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const secret = "s3cret"

func ping(t *testing.T, c config.Broker, urls ...string) error {
	t.Helper()
	c.URLs, c.Prefix = urls, "antidote"
	return connect(t, c, config.Storage{}).Ping(t.Context())
}

// mustSay checks an error's words, and that no secret is among them.
func mustSay(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), secret) {
		t.Fatalf("got the error %v, want one with %q and no secret", err, words)
	}
}

func save(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func withLogin(url, login string) string { return strings.Replace(url, "://", "://"+login+"@", 1) }

func TestOpenRefusesURLsThatCannotWork(t *testing.T) {
	for _, url := range []string{"amqp://127.0.0.1", "nats://", "nats://app:" + secret + "@127.0.0.1:port"} {
		_, err := Open(config.Broker{URLs: []string{url}}, config.Storage{}, zap.NewNop())
		mustSay(t, err, "broker.url: item 1")
	}
}

func TestPasswordsAndTokens(t *testing.T) {
	t.Parallel()
	url := testbroker.StartNATS(t, testbroker.Authorization("user: app, password: %s", secret)).URL
	file := save(t, filepath.Join(t.TempDir(), "password"), "\uFEFF"+secret+"\r\n")
	must(t, ping(t, config.Broker{}, withLogin(url, "app:"+secret)))
	must(t, ping(t, config.Broker{Username: "app", PasswordFile: file}, withLogin(url, "other:wrong")))
	mustSay(t, ping(t, config.Broker{}, withLogin(url, "other:"+secret)), "Authorization Violation")
	mustSay(t, ping(t, config.Broker{Username: "app", PasswordFile: file + "-missing"}, url), "broker.password_file")

	url = testbroker.StartNATS(t, testbroker.Authorization("token: %s", secret)).URL
	must(t, ping(t, config.Broker{}, withLogin(url, secret)))
	must(t, ping(t, config.Broker{PasswordFile: file}, url))
	mustSay(t, ping(t, config.Broker{}, withLogin(url, secret+"x")), "Authorization Violation")
}

func TestThePasswordFileIsReadAgain(t *testing.T) {
	t.Parallel()
	url := testbroker.StartNATS(t, testbroker.Authorization("user: app, password: %s", secret)).URL
	file := save(t, filepath.Join(t.TempDir(), "password"), "stale")
	b := connect(t, config.Broker{URLs: []string{url}, Username: "app", PasswordFile: file}, config.Storage{})
	mustSay(t, b.Ping(t.Context()), "Authorization Violation")
	save(t, file, secret)
	testbroker.Eventually(t, "a login", func() bool { return b.Ping(t.Context()) == nil })
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certs := testbroker.NewCerts(t)
	url := testbroker.StartNATS(t, certs.NATS("verify: true")).URL
	good := config.TLS{CAFile: certs.CAFile, CertFile: certs.ClientCertFile, KeyFile: certs.ClientKeyFile}
	must(t, ping(t, config.Broker{TLS: good}, url))
	must(t, ping(t, config.Broker{TLS: good}, strings.Replace(url, "nats://", "tls://", 1)))

	named, misnamed, untrusting := good, good, good
	named.ServerName, misnamed.ServerName, untrusting.CAFile = "localhost", "other.test", testbroker.NewCerts(t).CAFile
	must(t, ping(t, config.Broker{TLS: named}, url))
	mustSay(t, ping(t, config.Broker{TLS: misnamed}, url), "not other.test")
	mustSay(t, ping(t, config.Broker{TLS: untrusting}, url), "unknown authority")
	mustSay(t, ping(t, config.Broker{TLS: config.TLS{CAFile: certs.CAFile}}, url), "connecting to")
}

func TestTLSSettingsNeverFallBackToPlainText(t *testing.T) {
	t.Parallel()
	url := testbroker.StartNATS(t).URL
	const refusal = "secure connection not available"
	mustSay(t, ping(t, config.Broker{}, strings.Replace(url, "nats://", "tls://", 1)), refusal)
	mustSay(t, ping(t, config.Broker{TLS: config.TLS{CAFile: testbroker.NewCerts(t).CAFile}}, url), refusal)
}

func TestACredsFile(t *testing.T) {
	t.Parallel()
	operator := testbroker.NewOperator(t)
	url, creds := testbroker.StartNATS(t, operator.Settings(t)).URL, operator.NewUser(t).Creds

	file := filepath.Join(t.TempDir(), "app.creds")
	mustSay(t, ping(t, config.Broker{}, url), "Authorization Violation")
	mustSay(t, ping(t, config.Broker{CredsFile: file}, url), "broker.creds_file")
	for _, text := range []string{creds, "\uFEFF" + strings.ReplaceAll(creds, "\n", "\r\n")} {
		must(t, ping(t, config.Broker{CredsFile: save(t, file, text)}, url))
	}
}

func TestAnyURLOfAListWillDo(t *testing.T) {
	t.Parallel()
	their := newQueueOn(t)
	one, two := testbroker.NewProxy(t, their.Addr()), testbroker.NewProxy(t, their.Addr())
	one.Close()
	b := connect(t, config.Broker{URLs: []string{their.Via(one), their.Via(two)}}, config.Storage{})
	must(t, b.Ping(t.Context()))

	two.Close()
	testbroker.Eventually(t, "an error that names both", func() bool {
		err := b.Ping(t.Context())
		return err != nil && strings.Contains(err.Error(), one.Addr) && strings.Contains(err.Error(), two.Addr)
	})
	one.Open()
	testbroker.Eventually(t, "the other URL", func() bool { return b.Ping(t.Context()) == nil })
}
