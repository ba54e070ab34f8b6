package testbroker

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	// nodeVariable names the directory of the node that all test packages share.
	nodeVariable = "TEST_RABBITMQ_NODE"
	nodeFile     = "node.json"
	guest        = "guest"
)

// RabbitNode describes a private RabbitMQ node, which listens on loopback only, or on its [Machine].
type RabbitNode struct {
	URL    string // logs in as guest
	TLSURL string // the same over TLS, which requires the client certificate of Certs
	Certs  Certs
	Ports  struct{ AMQP, TLS, Management, Distribution, EPMD int }
	Dir    string // holds its configuration, data, logs and cookie
	BinDir string // holds rabbitmq-server and rabbitmqctl

	machine *Machine // nil in a node that was read from its file
}

func (n *RabbitNode) host() *Machine { return cmp.Or(n.machine, thisMachine) }

// SharedRabbit returns the node that `make test` started. Other tests are using
// it: to stop a node or raise an alarm on it, take a PrivateRabbit.
func SharedRabbit(t testing.TB) *RabbitNode {
	t.Helper()
	description, err := os.ReadFile(filepath.Join(os.Getenv(nodeVariable), nodeFile))
	if err != nil {
		t.Fatal("this test needs RabbitMQ: run it with `make test`, which starts a node")
	}
	node := new(RabbitNode)
	must(t, "read "+nodeFile, json.Unmarshal(description, node))
	return node
}

// Variable is the NAME=value by which SharedRabbit finds this node.
func (n *RabbitNode) Variable() string {
	return nodeVariable + "=" + n.Dir
}

// layOutNode picks a node's ports and writes its files into dir.
func layOutNode(on *Machine, binDir, dir string) (n *RabbitNode, err error) {
	n = &RabbitNode{BinDir: binDir, Dir: dir, machine: on}
	for _, port := range []*int{&n.Ports.AMQP, &n.Ports.TLS, &n.Ports.Management, &n.Ports.Distribution, &n.Ports.EPMD} {
		if *port, err = freePort(); err != nil {
			return nil, err
		}
	}
	n.URL = n.url("amqp", guest, guest, n.Ports.AMQP)
	n.TLSURL = n.url("amqps", guest, guest, n.Ports.TLS)
	if n.Certs, err = writeCerts(dir); err != nil {
		return nil, err
	}
	description, err := json.Marshal(n)
	if err != nil {
		return nil, err
	}
	write := func(name, content string) error { return os.WriteFile(n.file(name), []byte(content), 0o600) }
	return n, errors.Join(
		write(nodeFile, string(description)),
		write("rabbitmq.conf", n.config()),
		write("rabbitmq-env.conf", ""),
		write("inetrc", ""),
		write("enabled_plugins", "[rabbitmq_management, rabbitmq_auth_mechanism_ssl].\n"),
		write(".erlang.cookie", rand.Text()),
	)
}

func (n *RabbitNode) config() string {
	return strings.Join([]string{
		"listeners.tcp.default = " + n.host().addr(n.Ports.AMQP),
		"listeners.ssl.default = " + n.host().addr(n.Ports.TLS),
		"ssl_options.cacertfile = " + n.Certs.CAFile,
		"ssl_options.certfile = " + n.Certs.ServerCertFile,
		"ssl_options.keyfile = " + n.Certs.ServerKeyFile,
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = true",
		"auth_mechanisms.1 = PLAIN",
		"auth_mechanisms.2 = AMQPLAIN",
		"auth_mechanisms.3 = EXTERNAL",
		"ssl_cert_login_from = common_name",
		"management.tcp.ip = " + n.host().address,
		"management.tcp.port = " + strconv.Itoa(n.Ports.Management),
		"management.disable_stats = true",
		"management_agent.disable_metrics_collector = true",
		"log.connection.level = warning",
		"",
	}, "\n")
}

// environ points RabbitMQ's scripts at this node, and at nothing of the machine's own.
func (n *RabbitNode) environ() []string {
	const noBusyWait = "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u"
	oneAddress := "-kernel inet_dist_use_interface " + n.host().erlangAddress() + " -start_epmd false"
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "RABBITMQ_")
	})
	return append(inherited,
		"PATH="+n.BinDir+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+n.Dir,
		"ERL_EPMD_ADDRESS="+n.host().address,
		"ERL_INETRC="+n.file("inetrc"),
		"ERL_EPMD_PORT="+strconv.Itoa(n.Ports.EPMD),
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_ZFLAGS="+oneAddress+" "+noBusyWait, // read by every Erlang VM, helpers and rabbitmqctl too
		"RABBITMQ_NODENAME="+n.erlangName(),
		"RABBITMQ_DIST_PORT="+strconv.Itoa(n.Ports.Distribution),
		"RABBITMQ_CONF_ENV_FILE="+n.file("rabbitmq-env.conf"),
		"RABBITMQ_CONFIG_FILE="+n.file("rabbitmq.conf"),
		"RABBITMQ_CONFIG_FILES="+n.file("conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+n.file("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+n.file("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+n.dataDir(),
		"RABBITMQ_LOG_BASE="+n.file("log"),
	)
}

func (m *Machine) erlangAddress() string { return "{" + strings.ReplaceAll(m.address, ".", ",") + "}" }

func (n *RabbitNode) file(name string) string {
	return filepath.Join(n.Dir, name)
}

func (n *RabbitNode) url(scheme, user, password string, port int) string {
	u := url.URL{Scheme: scheme, User: url.UserPassword(user, password), Host: n.host().addr(port), Path: "/"}
	return u.String()
}

func (n *RabbitNode) dataDir() string { return filepath.Join(n.host().dataDir(n.Dir), "data") }
