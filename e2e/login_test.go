package e2e

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// vault is the directory of a sidecar's secrets, and all that it has ever held.
type vault struct {
	t       *testing.T
	dir     string
	secrets []string
}

func (v *vault) path(name string) string { return filepath.Join(v.dir, name) }

// put replaces a file, and returns its path.
func (v *vault) put(name, text string, secrets ...string) string {
	v.t.Helper()
	v.secrets = append(v.secrets, secrets...)
	must(v.t, os.WriteFile(v.path(name), []byte(text), 0o600))
	return v.path(name)
}

func (v *vault) read(path string) string {
	v.t.Helper()
	text, err := os.ReadFile(path)
	must(v.t, err)
	return string(text)
}

// issue replaces the client certificate, and returns the flags that name its files.
func (v *vault) issue(from testbroker.Certs, name string, life time.Duration) []string {
	v.t.Helper()
	from.IssueClient(v.t, name, time.Now().Add(life), v.path("cert"), v.path("key"))
	v.secrets = append(v.secrets, strings.Split(v.read(v.path("key")), "\n")[2])
	return []string{"--broker-tls-cert-file", v.path("cert"), "--broker-tls-key-file", v.path("key")}
}

// tlsSite is a broker that antidote reaches over TLS, with a login that can be rotated.
type tlsSite struct {
	queue *testbroker.Queue
	certs testbroker.Certs
	addr  string   // of the broker's TLS port
	url   url.URL  // antidote's, but for the host
	flags []string // antidote's login
	app   rig.Wiring
	// revoke ends antidote's login on the broker, and renew gives it one that works.
	revoke, renew func()
}

const (
	firstPassword  = "first-password"
	secondPassword = "second-password"
	appPassword    = "password-of-the-app"
)

// rabbitTLS is the shared node's TLS port, which requires a client certificate.
func rabbitTLS(t *testing.T) (tlsSite, testbroker.User) {
	q := testbroker.NewQueue(t, testbroker.Classic)
	all := testbroker.Permissions{Configure: ".*", Write: ".*", Read: ".*"}
	app := q.Node.AddUser(t, all)
	q.Node.SetPassword(t, app, appPassword)
	return tlsSite{
		queue: q, certs: q.Node.Certs, addr: "127.0.0.1:" + strconv.Itoa(q.Node.Ports.TLS), url: url.URL{Scheme: "amqps", Path: "/"},
		app: rig.Wiring{BrokerURL: strings.Replace(app.URL, app.Password, appPassword, 1)},
	}, q.Node.AddUser(t, all)
}

func rabbitPassword(t *testing.T, v *vault) tlsSite {
	s, user := rabbitTLS(t)
	s.flags = append(v.issue(s.certs, "anyone", time.Hour), "--broker-username", user.Name, "--broker-password-file", v.put("password", user.Password, user.Password))
	s.revoke = func() { s.queue.Node.SetPassword(t, user, secondPassword) }
	s.renew = func() { v.put("password", secondPassword, secondPassword) }
	return s
}

// rabbitCertificate logs in by the certificate's name, with no password.
func rabbitCertificate(t *testing.T, v *vault) tlsSite {
	s, user := rabbitTLS(t)
	s.url.RawQuery, s.flags = "auth_mechanism=external", v.issue(s.certs, user.Name, time.Hour)
	s.revoke = func() { v.issue(s.certs, user.Name, -time.Minute) }
	s.renew = func() { v.issue(s.certs, user.Name, time.Hour) }
	return s
}

func natsTLS(t *testing.T, server *testbroker.NATSServer, certs testbroker.Certs, login nats.Option) tlsSite {
	server.Login = []nats.Option{nats.Secure(certs.ClientTLS(t)), login}
	q := server.NewQueue(t)
	return tlsSite{queue: q, certs: certs, addr: q.Addr(), url: url.URL{Scheme: "tls"}, app: rig.Wiring{BrokerURL: q.URL}}
}

// natsPassword has the password and the CA changed at once, on a server that requires a client certificate.
func natsPassword(t *testing.T, v *vault) tlsSite {
	settings := func(certs testbroker.Certs, password string) []string {
		return []string{certs.NATS("verify: true"), testbroker.Authorization(
			"users: [{user: antidote, password: %s}, {user: app, password: %s}]", password, appPassword)}
	}
	first, second, app := testbroker.NewCerts(t), testbroker.NewCerts(t), nats.UserInfo("app", appPassword)
	server := testbroker.StartNATS(t, settings(first, firstPassword)...)
	s := natsTLS(t, server, first, app)
	s.app.BrokerURL = strings.Replace(s.queue.URL, "://", "://app:"+appPassword+"@", 1)
	s.flags = append(v.issue(first, "anyone", time.Hour), "--broker-username=antidote", "--broker-password-file", v.put("password", firstPassword, firstPassword))
	s.revoke = func() {
		server.Reconfigure(t, settings(second, secondPassword)...)
		server.Login = []nats.Option{nats.Secure(second.ClientTLS(t)), app}
	}
	s.renew = func() {
		v.put("ca", v.read(second.CAFile))
		v.issue(second, "anyone", time.Hour)
		v.put("password", secondPassword, secondPassword)
	}
	return s
}

// natsCredentials is a server that asks for no client certificate.
func natsCredentials(t *testing.T, v *vault) tlsSite {
	certs, operator := testbroker.NewCerts(t), testbroker.NewOperator(t)
	issue := func(file string) testbroker.NATSUser {
		user := operator.NewUser(t)
		v.put(file, user.Creds, user.Seed, user.JWT)
		return user
	}
	first, _ := issue("creds"), issue("app-creds")
	server := testbroker.StartNATS(t, certs.NATS(), operator.Settings(t))
	s := natsTLS(t, server, certs, nats.UserCredentials(v.path("app-creds")))
	s.app.CredsFile, s.flags = v.path("app-creds"), []string{"--broker-creds-file", v.path("creds")}
	s.revoke = func() {
		operator.Revoke(first)
		server.Reconfigure(t, certs.NATS(), operator.Settings(t))
	}
	s.renew = func() { issue("creds") }
	return s
}

// The listeners have antidote's own connections and the app's, so they cover the other doors.
func TestTLSAndLoginsAreRotatedWithNoRestartAndStaySecret(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		door *rig.Door
		site func(*testing.T, *vault) tlsSite
	}{
		"amqp/password":    {rig.AMQP, rabbitPassword},
		"amqp/certificate": {rig.AMQP, rabbitCertificate},
		"nats/password":    {rig.NATS, natsPassword},
		"nats/credentials": {rig.NATS, natsCredentials},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := &vault{t: t, dir: t.TempDir(), secrets: []string{appPassword}}
			rotate(t, row.door, row.site(t, v), v)
		})
	}
}

func rotate(t *testing.T, door *rig.Door, s tlsSite, v *vault) {
	r, proxy := rig.New(t, door, s.queue), testbroker.NewProxy(t, s.addr)
	s.url.Host = proxy.Addr
	r.Config.Broker.URL = s.url.String()
	r.Set(s.flags...)
	r.Set("--log-level=debug", "--receive-retry-count=0", "--max-retry-cycles=1", "--retry-cycle-delay=100ms")
	r.Set("--broker-tls-ca-file", v.put("ca", v.read(testbroker.NewCerts(t).CAFile)))
	pod := r.NewPod()
	pod.Wiring.BrokerURL, pod.Wiring.CredsFile = s.app.BrokerURL, s.app.CredsFile
	pod.StartApp(rig.Answer("bad", rig.Fail))
	pod.StartSidecar()

	var said strings.Builder
	run := func(code int, args ...string) {
		t.Helper()
		result := r.Try(args...)
		if said.WriteString(result.Stdout + result.Stderr); result.Code != code {
			t.Fatalf("antidote %s should exit with %d: %+v", args, code, result)
		}
	}
	works := func(round string, dead int) {
		t.Helper()
		pod.AwaitHTTP("/readyz", http.StatusOK)
		publish(t, r, "bad-"+round, 1)
		r.AwaitSuccess(publish(t, r, "good-"+round, 3)...)
		r.AwaitCounts(rig.Counts{Dead: dead})
	}

	pod.Sidecar.AwaitLog("unknown authority")
	v.put("ca", v.read(s.certs.CAFile))
	works("before", 1)

	s.revoke()
	proxy.Close()
	proxy.Open()
	pod.AwaitHTTP("/readyz", http.StatusServiceUnavailable)
	run(1, "check")
	s.renew()
	works("after", 2)

	for _, command := range []string{"check", "status", "events"} {
		run(0, command, "--json")
	}
	_, metrics, err := rig.Get("http://" + pod.Wiring.HTTP + "/metrics")
	must(t, err)
	r.Finish(rig.Counts{Dead: 2})
	for what, text := range map[string]string{"the commands": said.String(), "the metrics": metrics, "the log": pod.Sidecar.Log()} {
		for _, secret := range v.secrets {
			if strings.Contains(text, secret) {
				t.Errorf("%s gave away %q: %s", what, secret, text)
			}
		}
	}
}
