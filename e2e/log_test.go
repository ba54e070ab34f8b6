package e2e

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// fullPipe returns the writing end of a pipe that is full, and that nobody reads.
func fullPipe(t *testing.T) *os.File {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	for written := 0; written == 0; {
		_ = writer.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		if written, err = writer.Write(make([]byte, 4<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the pipe did not fill: %v", err)
		}
	}
	return writer
}

// brokenPipe returns the writing end of a pipe whose reader has gone.
func brokenPipe(t *testing.T) *os.File {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_ = reader.Close()
	t.Cleanup(func() { _ = writer.Close() })
	return writer
}

func TestMessagesFlowWhileStandardErrorBlocks(t *testing.T) { testFlowWithStandardError(t, fullPipe) }

func TestMessagesFlowOnceStandardErrorIsClosed(t *testing.T) {
	testFlowWithStandardError(t, brokenPipe)
}

func testFlowWithStandardError(t *testing.T, pipe func(*testing.T) *os.File) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) {
		app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body)
			if request.Header.Get("Antidote-Message-Id") == "bad-0" {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		t.Cleanup(app.Close)
		bad := publish(t, r, "bad", 1)
		publish(t, r, "good", 20)
		sidecar := rig.Command{
			Args: []string{
				"run", "--broker", r.Queue.URL, "--prefix", r.Queue.Prefix, "--queue", r.Queue.Name, "--push", app.URL,
				"--http=off", "--max-retry-cycles=0",
			},
			Stderr: pipe(t),
		}.Start(t)
		r.AwaitCounts(rig.Counts{Dead: 1})
		sidecar.Stop()
		expectDead(t, r, bad...)
	})
}
