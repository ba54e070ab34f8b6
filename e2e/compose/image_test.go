//go:build deploy

package compose

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/shell"
)

const maxImageSize = 30_000_000

func TestImage(t *testing.T) {
	image := uniqueName()
	shell.Run(t, "docker", "build", "--file", shell.Path("deploy/Dockerfile"), "--tag", image,
		"--build-arg", "GO_IMAGE", "--build-arg", "VERSION=1.2.3", shell.Path("."))
	t.Cleanup(func() { shell.Run(t, "docker", "rmi", "--no-prune", image) })

	size, err := strconv.Atoi(inspect(t, image, "{{.Size}}"))
	shell.Must(t, err)
	t.Logf("the image has %.1f MB", float64(size)/1e6)
	if size >= maxImageSize {
		t.Errorf("the image has %d bytes, want under %d", size, maxImageSize)
	}
	if got := shell.Run(t, "docker", "run", "--rm", "--network=none", image, "--version"); !strings.HasSuffix(got, " 1.2.3\n") {
		t.Errorf("the version is %q, want 1.2.3", got)
	}
	shell.Run(t, "docker", "run", "--rm", "--network=none", image, "demo")

	// Its broker is away, which must not make it unhealthy.
	container := strings.TrimSpace(shell.Run(t, "docker", "run", "--detach", "--network=none", "--read-only", "--cap-drop=ALL",
		"--env=ANTIDOTE_BROKER=nats://127.0.0.1:4222", "--env=ANTIDOTE_QUEUE=ORDERS.billing", image))
	t.Cleanup(func() { shell.Run(t, "docker", "rm", "--force", container) })
	await(t, func() error {
		if health := inspect(t, container, "{{.State.Health.Status}}"); health != "healthy" {
			return fmt.Errorf("the container is %s", health)
		}
		return nil
	})
	if user := inspect(t, container, "{{.Config.User}}"); user != "65532:65532" {
		t.Errorf("it runs as %q", user)
	}
	if !strings.Contains(shell.Run(t, "docker", "cp", container+":/etc/ssl/certs/ca-certificates.crt", "-"), "BEGIN CERTIFICATE") {
		t.Error("it has no CA certificates")
	}
	shell.Run(t, "docker", "stop", "--time=60", container)
	if code := inspect(t, container, "{{.State.ExitCode}}"); code != "0" {
		t.Errorf("SIGTERM ended it with %s, want 0", code)
	}
}
