package relay_test

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/internal/broker"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestLoginThatMayNotReadGetsTheBrokersRefusalAndNoMessage(t *testing.T) {
	f := classic(t, "")
	f.putFirstInLine("a")
	untouched := f.Another(t)
	user := f.Node.AddUser(t, testbroker.Permissions{Configure: ".*", Write: ".*", Read: "^$"})
	for _, queue := range []string{f.Name, untouched.Name} {
		var refusals []string
		for _, url := range []string{user.URL, f.through(user.URL)} {
			conn := dial(t, url)
			_, consuming := open(t, conn).Consume(queue, "", false, false, false, false, nil)
			_, _, getting := open(t, conn).Get(queue, false)
			// With no-wait, the client takes deliveries without the broker's consent.
			deliveries, _ := open(t, conn).Consume(queue, "", false, false, false, true, nil)
			for d := range deliveries {
				t.Errorf("got %s", d.MessageId)
			}
			refusals = append(refusals, fmt.Sprint(consuming, getting))
		}
		expect(t, "the refusals", refusals[1], refusals[0])
		expect(t, "how many there are", strings.Count(refusals[1], "ACCESS_REFUSED"), 2)
	}
	expect(t, "created for a queue that no app could read", f.createdFor(untouched.Name), nil)
	f.finish(broker.Counts{Waiting: 1})
}

func TestAppNeedsNoRightsToAntidotesQueues(t *testing.T) {
	f := classic(t, "")
	f.putFirstInLine("a")
	user := f.Node.AddUser(t, testbroker.Permissions{Configure: "^$", Write: "^$", Read: "^" + f.Name + "$"})
	must(t, next(t, f.consume(open(t, dial(t, f.through(user.URL))), 1)).Reject(false))
	f.awaitCounts(broker.Counts{Dead: 1})

	_, err := amqp.Dial(strings.Replace(f.through(user.URL), user.Password, "wrong", 1))
	expect(t, "the answer to a wrong password", fmt.Sprint(err), amqp.ErrCredentials.Error())
	expect(t, "log lines with the password", f.logged("ended an app's connection", "wrong"), 0)
}

func TestAppCannotLogInWithTheSidecarsCertificate(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.Classic)
	certs := q.Node.Certs
	f := start(t, q, fmt.Sprintf("--broker=%s --broker-tls-ca-file=%s --broker-tls-cert-file=%s --broker-tls-key-file=%s",
		q.Node.TLSURL, certs.CAFile, certs.ClientCertFile, certs.ClientKeyFile))
	f.publish("a")
	take(t, f.consume(f.channel(), 1), "a")

	c := f.connectRaw()
	c.send(wire.ProtocolHeader)
	c.await(wire.ConnectionStart)
	c.startOk("EXTERNAL", "")
	c.awaitClose(amqp.AccessRefused, "EXTERNAL")
}
