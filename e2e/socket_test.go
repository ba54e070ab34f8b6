package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestASidecarServesAUnixSocketAgainAfterAKill(t *testing.T) {
	t.Parallel()
	r, path := rig.New(t, rig.Pull, testbroker.NewQueue(t, testbroker.JetStream)), testbroker.SocketPath(t)
	r.Set("--http=unix:"+path, "--drain-timeout=0")
	r.Queue.Publish(t, rig.Orders("good", 1)...)
	pod := r.NewPod()
	start := func() {
		pod.StartSidecar()
		testbroker.Eventually(t, "health to pass", func() bool { return r.Try("health", "--ready").Code == 0 })
	}
	start()
	pod.Sidecar.Kill()
	expect(t, "the exit code of health with no sidecar", r.Try("health").Code, 1)
	start()

	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", path) },
	}}
	response, err := client.Post("http://antidote/v1/queues/"+r.Queue.Name+"/receive?wait=1m", "", nil)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	must(t, err)
	expectText(t, "the answer", string(answer), `"message_id":"good-0"`)

	pod.Stop()
	_, err = os.Stat(path)
	expect(t, "the socket is gone", os.IsNotExist(err), true)
}
