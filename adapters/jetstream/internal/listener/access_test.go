package listener_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const password = "s3cret"

func login(user string) nats.Option { return nats.UserInfo(user, password) }

// startWithUsers starts a sidecar that logs in as admin, on a server with the accounts in conf.
func startWithUsers(t *testing.T, conf string) *pod {
	t.Helper()
	s := testbroker.StartNATS(t, strings.ReplaceAll(conf, "PW", "password: "+password))
	s.Login = []nats.Option{login("admin")}
	return start(t, newQueue(t, s, nil), func(c *config.Config) {
		c.Broker.URLs[0] = strings.Replace(s.URL, "://", "://admin:"+password+"@", 1)
	})
}

const users = `accounts {
	SHOP { jetstream: enabled, users: [
		{user: admin, PW}
		{user: narrow, PW, permissions: {publish: ["$JS.API.CONSUMER.MSG.NEXT.*.*", "$JS.ACK.>"], subscribe: ["mine.>"]}}
		{user: nopull, PW, permissions: {publish: {deny: ["$JS.API.>"]}}}
		{user: noack, PW, permissions: {publish: {deny: ["$JS.ACK.>"]}}}
		{user: noinbox, PW, permissions: {subscribe: {deny: ["_INBOX.>"]}}}
	]}
	OTHER { jetstream: enabled, users: [{user: stranger, PW}] }
}`

func awaitRefusal(t *testing.T, conn *nats.Conn) {
	t.Helper()
	testbroker.Eventually(t, "the server's refusal", func() bool { return errors.Is(conn.LastError(), nats.ErrPermissionViolation) })
}

func TestALoginGetsOnlyWhatItsOwnPermissionsAllow(t *testing.T) {
	t.Parallel()
	p := startWithUsers(t, users)
	p.publish("a")
	app := p.puller(login("narrow"), nats.CustomInboxPrefix("mine"))
	say(t, app.conn, app.ask("1").expect("a", 1), "-NAK")

	var refused []*puller
	for _, user := range []string{"nopull", "noack", "noinbox"} {
		other := p.puller(login(user)).ask("1")
		awaitRefusal(t, other.conn)
		refused = append(refused, other)
	}
	p.awaitLog("may not ack")
	m := app.ask("1").expect("a", 2)

	// Nor may one settle a message that another was given.
	other := p.connect(login("noack"))
	must(t, other.Publish(m.Reply, []byte("+TERM")))
	must(t, other.FlushTimeout(testbroker.Patience))
	awaitRefusal(t, other)
	say(t, app.conn, m, "+ACK")
	p.finish()
	for _, other := range refused {
		n, _, _ := other.inbox.Pending()
		equal(t, "messages for a refused login", n, 0)
	}
	equal(t, "the allowed login's error", app.conn.LastError(), nil)
}

func TestARightThatIsTakenAwayIsSoonGone(t *testing.T) {
	t.Parallel()
	denying := func(subject string) string {
		return "no_auth_user: admin\n" +
			testbroker.Authorization("users: [{user: admin}, {user: app, password: %s, permissions: {publish: {deny: %q}}}]", password, subject)
	}
	for _, denied := range []string{"$JS.API.>", "$JS.ACK.>"} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			p := start(t, newQueue(t, testbroker.StartNATS(t, denying("other")), nil), nil)
			p.publish("a")
			app := p.puller(login("app"))
			m := app.ask("1").expect("a", 1)
			p.Server.Reload(t, denying(denied))
			testbroker.Eventually(t, "the server's refusal", func() bool {
				must(t, app.conn.PublishRequest(app.subject, app.inbox.Subject, []byte(`{"no_wait":true}`)))
				must(t, m.InProgress())
				return errors.Is(app.conn.LastError(), nats.ErrPermissionViolation)
			})

			// Neither a new pull nor an ack has any effect now, where it is denied.
			if denied == "$JS.ACK.>" {
				must(t, m.Term())
			}
			must(t, app.inbox.Unsubscribe())
			late := newPuller(t, app.conn, p.Name).ask("1")
			must(t, app.conn.FlushTimeout(testbroker.Patience))
			admin := p.puller()
			say(t, admin.conn, m, "-NAK")
			say(t, admin.conn, admin.ask("1").expect("a", 2), "+ACK")
			p.finish()
			n, _, _ := late.inbox.Pending()
			equal(t, "messages for the refused login", n, 0)
		})
	}
}

func TestAnotherAccountsConsumerOfTheSameNamePassesThrough(t *testing.T) {
	t.Parallel()
	p := startWithUsers(t, users)
	p.publish("ours", "also ours")
	p.puller(login("admin")).ask("1").expect("ours", 1)

	js := p.jetStream(login("stranger"))
	got(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: p.Stream, Subjects: []string{p.Subject}}))(t)
	got(js.CreateConsumer(t.Context(), p.Stream, jetstream.ConsumerConfig{Durable: p.Consumer}))(t)
	got(js.Publish(t.Context(), p.Subject, []byte("theirs")))(t)
	say(t, js.Conn(), newPuller(t, js.Conn(), p.Name).ask("5").expect("theirs", 1), "+ACK")
	p.awaitLog("in another account")
}

func TestPasswordsTokensAndKeysAreTheAppsOwn(t *testing.T) {
	t.Parallel()
	key, operator := got(nkeys.CreateUser())(t), testbroker.NewOperator(t)
	keyID, user := got(key.PublicKey())(t), operator.NewUser(t)
	for name, c := range map[string]struct {
		settings string
		app      nats.Option
	}{
		"password": {testbroker.Authorization("user: app, password: %s", password), login("app")},
		"token":    {testbroker.Authorization("token: %s", password), nats.Token(password)},
		"nkey":     {testbroker.Authorization("users: [{nkey: %s}]", keyID), nats.Nkey(keyID, key.Sign)},
		"JWT":      {operator.Settings(t), nats.UserJWTAndSeed(user.JWT, user.Seed)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, testbroker.StartNATS(t, c.settings).Reserve(t), nil)
			must(t, p.connect(c.app).FlushTimeout(testbroker.Patience))
			if _, err := p.dial(); !errors.Is(err, nats.ErrAuthorization) {
				t.Errorf("with no login: %v", err)
			}
			if strings.Contains(p.log(), password) {
				t.Error("the log has the password")
			}
		})
	}
}

func startWithCertificate(t *testing.T, verify, logins string) *pod {
	t.Helper()
	certs := testbroker.NewCerts(t)
	s := testbroker.StartNATS(t, certs.NATS(verify), testbroker.Authorization("%s", logins))
	return start(t, s.Reserve(t), func(c *config.Config) {
		c.Broker.TLS = config.TLS{CAFile: certs.CAFile, CertFile: certs.ClientCertFile, KeyFile: certs.ClientKeyFile}
	})
}

func TestTLSEndsAtTheSidecar(t *testing.T) {
	t.Parallel()
	p := startWithCertificate(t, "verify: true", "user: app, password: "+password)
	must(t, p.connect(login("app")).FlushTimeout(testbroker.Patience))
}

func TestTheSidecarsCertificateIsNeverLentAsALogin(t *testing.T) {
	t.Parallel()
	p := startWithCertificate(t, "verify_and_map: true", `users: [{user: "CN=client"}]`)
	said := string(got(io.ReadAll(p.socket()))(t))
	if !strings.HasPrefix(said, "-ERR") || !strings.Contains(said, "as a login") {
		t.Errorf("the listener said %q", said)
	}
}

func TestAppsLearnNoAddressOfTheCluster(t *testing.T) {
	t.Parallel()
	node := func(routes string) (*testbroker.NATSServer, string) {
		address := testbroker.FreeAddr(t)
		return testbroker.StartNATS(t, "jetstream: disabled", fmt.Sprintf("cluster {name: shop, listen: %q, routes: [%s]}", address, routes)), address
	}
	first, route := node("")
	p := start(t, first.Reserve(t), nil)
	early, direct := p.connect(), first.Connect(t)
	node(`"nats://` + route + `"`)
	testbroker.Eventually(t, "news of the second node", func() bool { return len(direct.DiscoveredServers()) == 1 })
	for _, conn := range []*nats.Conn{early, p.connect()} {
		must(t, conn.FlushTimeout(time.Minute))
		equal(t, "servers", conn.Servers(), []string{"nats://" + p.addr})
	}
}
