package sidecar

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// load returns the configuration that the flags give, for a queue that holds one message.
func load(t *testing.T, flags ...string) config.Config {
	t.Helper()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	q.Publish(t, testbroker.Message{ID: "order-1"})
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(set)
	if err := set.Parse(append(flags, "--broker", q.URL, "--prefix", q.Prefix, "--queue", q.Name, "--drain-timeout=0")); err != nil {
		t.Fatal(err)
	}
	c, _, err := config.Load(set, nil)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// wantReceive asks the pull door at host for a message of c's queue, and checks the answer.
func wantReceive(t *testing.T, client *http.Client, host string, c config.Config, status int, text string) {
	t.Helper()
	response, err := client.Post("http://"+host+"/v1/queues/"+c.Queues[0].Name+"/receive?wait=1m", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("got %d %s, want %d with %q", response.StatusCode, body, status, text)
	}
}

func TestBesideAListenerThePullDoorServesOnlyAQueueThatAsks(t *testing.T) {
	t.Parallel()
	closed := load(t, "--http=127.0.0.1:0", "--listen=127.0.0.1:0")
	wantReceive(t, http.DefaultClient, run(t, closed).address, closed, http.StatusNotFound, "pull: true")
	open := load(t, "--http=127.0.0.1:0", "--listen=127.0.0.1:0", "--pull")
	wantReceive(t, http.DefaultClient, run(t, open).address, open, http.StatusOK, "order-1")
}
