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
	// repeatRequestAfter is how long a new cluster gets to answer. It never answers a request that meets an election.
	repeatRequestAfter = 2 * time.Second
)

// StartReplicatedNATS starts a cluster, and returns its nodes once it has a leader.
// The queues of each have a replica on every node.
func StartReplicatedNATS(t testing.TB) (nodes []*NATSServer) {
	t.Helper()
	// Now and then a new 2.10 cluster never finds the peers for a stream, so that one is replaced.
	Await(t, func() error {
		nodes = startNodes(t)
		err := nodes[0].awaitCluster(t)
		if err != nil {
			for _, node := range nodes {
				node.Stop()
			}
		}
		return err
	})
	return nodes
}

func startNodes(t testing.TB) (nodes []*NATSServer) {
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
	return nodes
}

// awaitCluster returns nil once a stream with a replica on every node has been made, and deleted again.
func (s *NATSServer) awaitCluster(t testing.TB) (err error) {
	t.Helper()
	js := jetStream(t, s.dial(t))
	defer js.Conn().Close()
	for deadline := time.Now().Add(Patience / 3); time.Now().Before(deadline); {
		ctx, cancel := context.WithTimeout(t.Context(), repeatRequestAfter)
		if _, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "formed", Replicas: NATSReplicas}); err == nil {
			err = js.DeleteStream(ctx, "formed")
		}
		if err != nil {
			<-ctx.Done()
		}
		if cancel(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("the cluster has not formed: %w", err)
}

func startDefaultNATS(t testing.TB) *NATSServer {
	t.Helper()
	if os.Getenv(natsReplicatedVariable) != "" {
		return StartReplicatedNATS(t)[0]
	}
	return StartNATS(t)
}
