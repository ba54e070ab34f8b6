package testbroker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// vhost is "/", escaped for the management API. Tests use that API because each
// rabbitmqctl call costs a second of CPU. Antidote is never told its port.
const vhost = "/%2F"

// Ctl runs rabbitmqctl against the node and returns its output.
func (n *RabbitNode) Ctl(t testing.TB, args ...string) string {
	t.Helper()
	output, err := n.ctl(args...)
	if err != nil {
		t.Fatalf("rabbitmqctl %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func (n *RabbitNode) ctl(args ...string) ([]byte, error) {
	ctl := n.host().command(append([]string{filepath.Join(n.BinDir, "rabbitmqctl")}, args...)...)
	ctl.Env, ctl.Dir = n.environ(), n.Dir
	return ctl.CombinedOutput()
}

// RaftState describes the members of quorum queues that run on the node, or says why it cannot.
func (n *RabbitNode) RaftState() string {
	output, err := n.ctl("--timeout", "15", "eval", `lists:sort([{N, S, catch begin
		{ok, #{last_applied := I, machine := O}, _} = ra:member_overview({N, node()}, 500),
		{I, [maps:get(K, O, unknown) || K <- [num_consumers, num_ready_messages, num_checked_out]]}
		end} || {N, S, _} <- ets:tab2list(ra_state), N /= rabbit_metadata, N /= rabbit_stream_coordinator]).`)
	if err != nil {
		return fmt.Sprintf("%v: %s", err, output)
	}
	return "{queue, role, {index, [consumers, ready, unacknowledged]}}\n" + string(output)
}

// LoggedErrors returns the lines of the node's log that are errors.
func (n *RabbitNode) LoggedErrors() string {
	text, err := os.ReadFile(filepath.Join(n.file("log"), n.erlangName()+".log"))
	if err != nil {
		return err.Error()
	}
	return strings.Join(regexp.MustCompile(`(?m)^.* \[error\] .*\n`).FindAllString(string(text), -1), "")
}

// SetPolicy applies a policy, given as a JSON object, to one queue. The policy
// lasts until the returned function is called or the test ends.
func (n *RabbitNode) SetPolicy(t testing.TB, queue, definition string) (lift func()) {
	t.Helper()
	return n.setPolicy(t, "^"+regexp.QuoteMeta(queue)+"$", definition)
}

// SetCatchAll is SetPolicy for all whose names start with prefix, as a catch-all policy meets antidote's.
func (n *RabbitNode) SetCatchAll(t testing.TB, prefix, definition string) (lift func()) {
	t.Helper()
	return n.setPolicy(t, "^"+regexp.QuoteMeta(prefix), definition)
}

func (n *RabbitNode) setPolicy(t testing.TB, pattern, definition string) (lift func()) {
	t.Helper()
	name := unique()
	n.api(t, http.MethodPut, "policies"+vhost+"/"+name, map[string]any{
		"pattern": pattern, "apply-to": "queues", "definition": json.RawMessage(definition),
	})
	lift = func() { n.remove(t, "policies", name) }
	t.Cleanup(lift)
	return lift
}

// LimitQueues lets no queue be declared while there are so many, until the returned function is called.
// The limit is the vhost's, so only a private node can have it.
func (p *RabbitProcess) LimitQueues(t testing.TB, most int) (lift func()) {
	t.Helper()
	const path = "vhost-limits" + vhost + "/max-queues"
	p.api(t, http.MethodPut, path, map[string]int{"value": most})
	return func() { p.api(t, http.MethodDelete, path, nil) }
}

// LimitChannels sets how many channels a user may have open.
func (n *RabbitNode) LimitChannels(t testing.TB, user User, most int) {
	t.Helper()
	n.api(t, http.MethodPut, "user-limits/"+user.Name+"/max-channels", map[string]int{"value": most})
}

// Stall suspends quorum queues' Raft processes, as a slow disk or an election would, until the
// returned function is called or the test ends.
func (n *RabbitNode) Stall(t testing.TB, queues ...string) (resume func()) {
	t.Helper()
	each := func(action string) {
		n.Ctl(t, "eval", `[begin {ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, N)), {P, _} = amqqueue:get_pid(Q), sys:`+action+`(P) end
			|| N <- [<<"`+strings.Join(queues, `">>, <<"`)+`">>]].`)
	}
	each("suspend")
	resume = sync.OnceFunc(func() { each("resume") })
	t.Cleanup(resume)
	return resume
}

// Wedge suspends one of a user's channels and kills another, as the death of a node can, on each connection that has two.
// The broker then answers nothing on that connection for 3 s for each of its channels, and at most a minute.
func (n *RabbitNode) Wedge(t testing.TB, user User) {
	t.Helper()
	n.Ctl(t, "eval", `All = [{proplists:get_value(connection, I), proplists:get_value(pid, I)}
			|| I <- rabbit_channel:info_all([pid, connection, user]), proplists:get_value(user, I) == <<"`+user.Name+`">>],
		[case proplists:get_all_values(C, All) of
			[Stuck, Killed | _] -> sys:suspend(Stuck), timer:kill_after(60000, Stuck), exit(Killed, kill);
			_ -> ok
		end || C <- proplists:get_keys(All)].`)
}

// Permissions are the patterns of the names that a user may configure, write and read.
type Permissions struct {
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// User is a RabbitMQ login.
type User struct{ Name, Password, URL string }

// AddUser makes a login that lasts until the test ends.
func (n *RabbitNode) AddUser(t testing.TB, permissions Permissions) User {
	t.Helper()
	user := User{Name: "user-" + unique(), Password: "password-" + unique()}
	user.URL = n.url("amqp", user.Name, user.Password, n.Ports.AMQP)
	n.SetPassword(t, user, user.Password)
	t.Cleanup(func() { n.api(t, http.MethodDelete, "users/"+user.Name, nil) })
	n.SetPermissions(t, user, permissions)
	return user
}

// AddVhost makes a vhost that the node's usual login may use, and that lasts as long as the test. It returns its name.
func (n *RabbitNode) AddVhost(t testing.TB) string {
	t.Helper()
	name := "v" + unique()
	n.api(t, http.MethodPut, "vhosts/"+name, map[string]string{})
	t.Cleanup(func() { n.api(t, http.MethodDelete, "vhosts/"+name, nil) })
	return name
}

// SetPassword changes a user's password. Open connections stay.
func (n *RabbitNode) SetPassword(t testing.TB, user User, password string) {
	t.Helper()
	n.api(t, http.MethodPut, "users/"+user.Name, map[string]string{"password": password, "tags": ""})
}

// SetPermissions replaces a user's permissions. Open channels may remember the old ones.
func (n *RabbitNode) SetPermissions(t testing.TB, user User, permissions Permissions) {
	t.Helper()
	n.api(t, http.MethodPut, "permissions"+vhost+"/"+user.Name, permissions)
}

// QueuesUnder lists the queues whose names start with prefix.
func (n *RabbitNode) QueuesUnder(t testing.TB, prefix string) []string {
	t.Helper()
	return n.list(t, "queues", prefix)
}

func (n *RabbitNode) list(t testing.TB, collection, prefix string) []string {
	t.Helper()
	var all []struct{ Name string }
	// RabbitMQ 3.10 answers 500 while any test's queue is half made.
	Await(t, func() error {
		status, reply, err := n.request(http.MethodGet, collection+vhost+"?columns=name", nil)
		if err != nil || status != http.StatusOK {
			return cmp.Or(err, fmt.Errorf("listing %s: HTTP %d: %s", collection, status, reply))
		}
		return json.Unmarshal(reply, &all)
	})
	var names []string
	for _, item := range all {
		if strings.HasPrefix(item.Name, prefix) {
			names = append(names, item.Name)
		}
	}
	return names
}

// deleteUnder keeps a long-lived node fast: even an idle quorum queue costs CPU.
// It is best effort: an exclusive queue refuses, and goes with its connection.
func (n *RabbitNode) deleteUnder(t testing.TB, prefix string) {
	t.Helper()
	for _, collection := range []string{"queues", "exchanges"} {
		for _, name := range n.list(t, collection, prefix) {
			if _, _, err := n.request(http.MethodDelete, collection+vhost+"/"+url.PathEscape(name), nil); err != nil {
				t.Logf("clean up %s: %v", name, err)
			}
		}
	}
}

func (n *RabbitNode) remove(t testing.TB, collection, name string) {
	t.Helper()
	n.api(t, http.MethodDelete, collection+vhost+"/"+url.PathEscape(name), nil)
}

// api calls the management API. Deleting what is not there is no error.
func (n *RabbitNode) api(t testing.TB, method, path string, body any) []byte {
	t.Helper()
	status, reply, err := n.request(method, path, body)
	must(t, method+" "+path, err)
	if gone := method == http.MethodDelete && status == http.StatusNotFound; status >= 300 && !gone {
		t.Fatalf("%s %s: HTTP %d: %s", method, path, status, reply)
	}
	return reply
}

func (n *RabbitNode) request(method, path string, body any) (status int, reply []byte, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return 0, nil, err
		}
	}
	request, err := http.NewRequest(method, n.url("http", guest, guest, n.Ports.Management)+"api/"+path, bytes.NewReader(encoded))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // an idle connection would look like a leaked goroutine
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}
