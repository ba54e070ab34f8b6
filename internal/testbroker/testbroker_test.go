package testbroker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestSiblingsShareMessagesAndOthersDoNot(t *testing.T) {
	testbroker.EachKind(t, func(t *testing.T, kind testbroker.Kind) {
		q := testbroker.NewQueue(t, kind)
		sibling, another := q.Sibling(t), q.Another(t)
		q.Publish(t, testbroker.Message{ID: "a"}, testbroker.Message{ID: "b"})
		another.Publish(t, testbroker.Message{ID: "c"})
		if got := []int{q.Depth(t), sibling.Depth(t), another.Depth(t)}; !slices.Equal(got, []int{2, 2, 1}) {
			t.Errorf("depths are %v, want 2, 2 and 1", got)
		}
	})
}

func TestWhatIsUnderThePrefixGoesWithTheTest(t *testing.T) {
	var prefix string
	t.Run("user", func(t *testing.T) {
		q := testbroker.NewQueue(t, testbroker.Classic)
		prefix = q.Prefix
		if _, err := q.AMQP(t).QueueDeclare(prefix+".dead", true, false, false, false, nil); err != nil {
			t.Fatal(err)
		}
		if got := q.Node.QueuesUnder(t, prefix); len(got) != 1 {
			t.Errorf("queues under the prefix: %v, want one", got)
		}
	})
	if left := testbroker.SharedRabbit(t).QueuesUnder(t, prefix); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestProxyCutsClosesAndOpens(t *testing.T) {
	q := testbroker.NewQueue(t, testbroker.Classic)
	proxy := testbroker.NewProxy(t, q.Addr())
	proxy.Close()
	if _, err := amqp.Dial(q.Via(proxy)); err == nil {
		t.Fatal("connected through a closed proxy")
	}
	proxy.Open()
	conn, err := amqp.Dial(q.Via(proxy))
	if err != nil {
		t.Fatal(err)
	}
	proxy.Cut()
	testbroker.Eventually(t, "the connection to break", conn.IsClosed)
}

func TestRabbitTLSRequiresAClientCertificate(t *testing.T) {
	node := testbroker.SharedRabbit(t)
	conn, err := amqp.DialTLS(node.TLSURL, node.Certs.ClientTLS(t))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	anonymous := node.Certs.ClientTLS(t)
	anonymous.Certificates = nil
	if _, err := amqp.DialTLS(node.TLSURL, anonymous); err == nil {
		t.Error("connected without a client certificate")
	}
}

func TestUsersAndPoliciesReachTheNode(t *testing.T) {
	q := testbroker.NewQueue(t, testbroker.Quorum)
	conn, err := amqp.Dial(q.Node.AddUser(t, testbroker.Permissions{Read: ".*"}).URL)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	q.Node.SetPolicy(t, q.Name, `{"max-length": 1}`)
	if policies := q.Node.Ctl(t, "list_policies"); !strings.Contains(policies, q.Name) {
		t.Errorf("no policy for %s in:\n%s", q.Name, policies)
	}
}

func TestNATSKeepsItsOptionsAndStoreOverARestart(t *testing.T) {
	certs := testbroker.NewCerts(t)
	srv := testbroker.StartNATS(t, certs.NATS("verify: true"))
	srv.Login = []nats.Option{nats.Secure(certs.ClientTLS(t))}
	q := srv.NewQueue(t)
	q.Publish(t, testbroker.Message{ID: "a"})
	srv.Restart(t)
	if depth := q.Depth(t); depth != 1 {
		t.Errorf("depth after a restart = %d, want 1", depth)
	}
}
