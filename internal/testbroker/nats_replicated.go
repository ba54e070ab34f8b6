package testbroker

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// natsReplicatedVariable, if it is set, puts each JetStream queue of [NewQueue] and [Reserve] on a cluster.
	natsReplicatedVariable = "TEST_NATS_CLUSTER"
	// NATSReplicas is the size of such a cluster.
	NATSReplicas = 3
)

// StartReplicatedNATS starts a cluster, and returns its nodes once it has a leader.
// The queues of each have a replica on every node.
func StartReplicatedNATS(t testing.TB) (nodes []*NATSServer) {
	t.Helper()
	routes := make([]string, NATSReplicas)
	for i := range routes {
		routes[i] = FreeAddr(t)
	}
	for i, route := range routes {
		node := StartNATS(t, fmt.Sprintf("server_name: n%d", i),
			fmt.Sprintf(`cluster {name: test, listen: %q, routes: ["nats://%s"]}`, route, strings.Join(routes, `", "nats://`)))
		node.replicas = NATSReplicas
		nodes = append(nodes, node)
	}
	js := jetStream(t, nodes[0].dial(t))
	defer js.Conn().Close()
	Await(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "formed", Replicas: NATSReplicas})
		return err
	})
	must(t, "delete a stream", js.DeleteStream(t.Context(), "formed"))
	return nodes
}

func startDefaultNATS(t testing.TB) *NATSServer {
	t.Helper()
	if os.Getenv(natsReplicatedVariable) != "" {
		return StartReplicatedNATS(t)[0]
	}
	return StartNATS(t)
}
