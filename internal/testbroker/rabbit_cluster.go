package testbroker

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
)

// MemoryLimit is where the nodes of a [RabbitCluster] raise their memory alarm.
const MemoryLimit = "1GB"

// The nodes are capped. They check consumer time-outs each second and not each
// minute, and send a due retry again after 10 s and not after three minutes.
const (
	clusterConfig = "vm_memory_high_watermark.absolute = " + MemoryLimit + `
raft.wal_max_size_bytes = 64000000
`
	clusterAdvanced = "[{rabbit, [{channel_tick_interval, 1000}, {dead_letter_worker_publisher_confirm_timeout, 10000}]}].\n"
	// A node gives up a silent one after 15 s and not after 60, and stops serving if that leaves it in a minority.
	machinesConfig = `loopback_users = none
net_ticktime = 15
cluster_partition_handling = pause_minority
`
)

// DiskAlarm is the free bytes below which a node on a [Disk] raises its alarm.
const DiskAlarm = 64 << 20

// RabbitCluster is one or more private nodes, which can be ended and started one by one.
type RabbitCluster []*RabbitProcess

// StartRabbitCluster starts so many nodes, for one test.
func StartRabbitCluster(t testing.TB, size int) RabbitCluster {
	t.Helper()
	return onThisMachine(size).startRabbit(t, "disk_free_limit.absolute = 2GB\n", "")
}

// StartRabbit starts a node on each.
func (all Machines) StartRabbit(t testing.TB) RabbitCluster {
	t.Helper()
	hosts := "{lookup, [file, native]}.\n"
	for _, m := range all {
		hosts += fmt.Sprintf("{host, %s, [%q]}.\n", m.erlangAddress(), m.name)
	}
	return all.startRabbit(t, fmt.Sprintf("%sdisk_free_limit.absolute = %d\n", machinesConfig, DiskAlarm), hosts)
}

func (all Machines) startRabbit(t testing.TB, settings, inetrc string) (c RabbitCluster) {
	t.Helper()
	config, cookie := clusterConfig+settings+"cluster_formation.peer_discovery_backend = classic_config\n", rand.Text()
	for i, m := range all {
		node, err := layOutNode(m, SharedRabbit(t).BinDir, t.TempDir())
		must(t, "lay out a node", err)
		c = append(c, &RabbitProcess{RabbitNode: node})
		t.Cleanup(func() {
			showEnd(t, node.file("log/"+node.erlangName()+".log"))
			must(t, "stop RabbitMQ", c[i].Stop())
		})
		node.Ports.EPMD = c[0].Ports.EPMD
		config += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, node.erlangName())
	}
	var booting errgroup.Group
	for i, p := range c {
		// The nodes of one machine share an epmd.
		if slices.Index(all, all[i]) == i {
			var err error
			p.epmd, err = p.spawn("epmd")
			must(t, "start epmd", err)
		}
		write := func(name, content string) error { return os.WriteFile(p.file(name), []byte(content), 0o600) }
		must(t, "configure a node", errors.Join(write("inetrc", inetrc),
			write("rabbitmq.conf", p.config()+config), write("advanced.config", clusterAdvanced), write(".erlang.cookie", cookie)))
		booting.Go(func() error { return p.boot(t.Context()) })
	}
	must(t, "start RabbitMQ", booting.Wait())
	if len(c) > 1 {
		c[0].Ctl(t, "await_online_nodes", strconv.Itoa(len(c)), "--timeout=60")
	}
	return c
}

func (n *RabbitNode) erlangName() string {
	return fmt.Sprintf("test%d@%s", n.Ports.AMQP, n.host().name)
}

// URLs lists each node's.
func (c RabbitCluster) URLs() (urls []string) {
	for _, p := range c {
		urls = append(urls, p.URL)
	}
	return urls
}

// Kill is kill -9.
func (c RabbitCluster) Kill(node int) { c[node].server.kill() }

// Shutdown stops a node cleanly.
func (c RabbitCluster) Shutdown(t testing.TB, node int) {
	t.Helper()
	c[node].server.terminate(t)
}

// Boot starts a node that has ended, on the same ports and data.
func (c RabbitCluster) Boot(t testing.TB, node int) {
	t.Helper()
	must(t, "start RabbitMQ again", c[node].boot(t.Context()))
}

// BootOrReplace is Boot for a node whose files may be damaged. If it does not start whole, an empty one takes its place.
func (c RabbitCluster) BootOrReplace(t testing.TB, node int) {
	t.Helper()
	p, peer := c[node], c[(node+1)%len(c)]
	err := p.boot(t.Context())
	if err == nil {
		err = p.checkMembers()
	}
	if err == nil {
		return
	}
	t.Logf("node %d is replaced: %v", node, err)
	p.server.kill()
	peer.Ctl(t, "forget_cluster_node", p.erlangName())
	// The coordinator of streams starts a member only on a node that it does not list.
	peer.Ctl(t, "--timeout", "90", "eval", `Gone = {rabbit_stream_coordinator, '`+p.erlangName()+`'},
		Drop = fun D(0) -> error(timeout); D(N) ->
			case ra:members({rabbit_stream_coordinator, node()}) of
				{ok, [A, B], _} when A =/= Gone, B =/= Gone -> ok;
				_ -> ra:remove_member({rabbit_stream_coordinator, node()}, Gone), timer:sleep(1000), D(N - 1) end end, Drop(60).`)
	must(t, "empty the node", os.RemoveAll(p.dataDir()))
	c.Boot(t, node)
	p.Ctl(t, "eval", `rabbit_quorum_queue:grow(node(), <<".*">>, <<".*">>, all).`)
	// The coordinator of streams takes a new node in within a minute, and until then has none to spare.
	// It can also pass over a request for a replica without a word, so each is repeated until it shows.
	p.Ctl(t, "--timeout", "180", "eval", `Wait = fun W(0) -> error(timeout); W(N) ->
		Short = [Q || Q <- rabbit_amqqueue:list_by_type(stream), not lists:member(node(), maps:get(nodes, amqqueue:get_type_state(Q)))],
		[catch rabbit_stream_queue:add_replica(<<"/">>, element(4, amqqueue:get_name(Q)), node()) || Q <- Short],
		case {Short, ra:members({rabbit_stream_coordinator, node()})} of
			{[], {ok, [_, _, _ | _], _}} -> ok; _ -> timer:sleep(1000), W(N - 1) end end, Wait(150).`)
}

// checkMembers returns an error if a quorum queue's member on the node does not run within some seconds.
func (n *RabbitNode) checkMembers() error {
	output, err := n.ctl("--timeout", "60", "eval", `Runs = fun R(_, 0) -> false; R(N, Tries) ->
		case catch ra:member_overview({N, node()}) of {ok, _, _} -> true; _ -> timer:sleep(1000), R(N, Tries - 1) end end,
		[N || Q <- rabbit_amqqueue:list_by_type(quorum), {N, _} <- [amqqueue:get_pid(Q)], not Runs(N, 5)].`)
	if err != nil || strings.TrimSpace(string(output)) != "[]" {
		return errors.Join(fmt.Errorf("members that do not run: %s", output), err)
	}
	return nil
}

// Members returns the node that leads a quorum queue, or -1, and how many have a replica of it.
func (c RabbitCluster) Members(t testing.TB, queue string) (leader, replicas int) {
	t.Helper()
	var found struct {
		Node    string
		Members []string
	}
	must(t, "look at "+queue, json.Unmarshal(c[0].api(t, http.MethodGet, "queues"+vhost+"/"+url.PathEscape(queue), nil), &found))
	return slices.IndexFunc(c, func(p *RabbitProcess) bool { return p.erlangName() == found.Node }), len(found.Members)
}

// CaughtUp reports whether every quorum queue's leader is sending its log to every other member.
func (c RabbitCluster) CaughtUp() bool {
	output, err := c[0].ctl("--timeout", "15", "eval", `Behind = fun() -> [N || {N, leader, _} <- ets:tab2list(ra_state),
		{ok, #{cluster := Peers}, _} <- [ra:member_overview({N, node()})], #{status := S} <- maps:values(Peers), S /= normal] end,
		{Found, Down} = rpc:multicall(erlang, apply, [Behind, []]), lists:flatten([Found, Down]).`)
	return err == nil && strings.TrimSpace(string(output)) == "[]"
}

// terminate signals only the group's leader, which stops the others in its own order.
func (g *processGroup) terminate(t testing.TB) {
	t.Helper()
	must(t, "stop a broker", syscall.Kill(g.id, syscall.SIGTERM))
	Eventually(t, "a broker to stop", func() bool {
		select {
		case <-g.exited:
			return true
		default:
			return false
		}
	})
	g.kill()
}
