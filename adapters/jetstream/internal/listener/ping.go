package listener

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/antidote-mq/antidote/internal/wait"
)

// A server that has said nothing for a whole silenceCheck is pinged. It is given up on
// after at most 15 s, like the sidecar's own connection.
const (
	silenceCheck    = 2500 * time.Millisecond
	maxSilentChecks = 5
)

// watchedReader is a reader that shows whether it is waiting for its peer. A reader that
// is held up by the app does not count as waiting.
type watchedReader struct {
	io.Reader
	steps atomic.Uint64 // odd during a read
}

func (r *watchedReader) Read(into []byte) (int, error) {
	r.steps.Add(1)
	defer r.steps.Add(1)
	return r.Reader.Read(into)
}

// watchServer ends a session whose server has gone silent. The app's own pings
// would take minutes to notice, and meanwhile none of its pulls could be checked.
func (s *session) watchServer() {
	var last uint64
	for silent := 0; silent < maxSilentChecks; {
		if wait.Sleep(s.ctx, silenceCheck); s.ctx.Err() != nil {
			return
		}
		steps := s.fromServer.steps.Load()
		if steps != last || steps%2 == 0 || !s.connected.Load() {
			last, silent = steps, 0
		} else if silent++; silent == 1 {
			s.ownPings.Add(1)
			s.toServer.Add([]byte("PING\r\n"))
		}
	}
	s.noteFault("the server", errors.New("it does not answer a ping"))
	_ = s.server.Close()
}
