package testbroker

import (
	"context"
	"errors"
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
	repeatRequestAfter = time.Second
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
	briefly := func(try func(context.Context) error) {
		Await(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), repeatRequestAfter)
			defer cancel()
			return try(ctx)
		})
	}
	startedAt := time.Now()
	briefly(func(ctx context.Context) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "formed", Replicas: NATSReplicas})
		// Now and then a new 2.10 cluster never finds peers for a stream, so its nodes join again.
		if err != nil && time.Since(startedAt) > Patience/3 {
			for _, node := range nodes[1:] {
				node.Restart(t)
			}
			startedAt = time.Now()
		}
		return err
	})
	briefly(func(ctx context.Context) error {
		if err := js.DeleteStream(ctx, "formed"); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
	return nodes
}

func startDefaultNATS(t testing.TB) *NATSServer {
	t.Helper()
	if os.Getenv(natsReplicatedVariable) != "" {
		return StartReplicatedNATS(t)[0]
	}
	return StartNATS(t)
}
