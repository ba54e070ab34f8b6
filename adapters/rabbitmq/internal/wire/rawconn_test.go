package wire

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestABrokerIsIdleOnlyWhileItsLatestFrameIsANewHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, socket := net.Pipe()
		defer broker.Close()
		conn := NewRawConn(socket, new(Brake))
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		heartbeat := []byte{FrameHeartbeat, 0, 0, 0, 0, 0, 0, frameEnd}
		asked := time.Now().Add(1500 * time.Millisecond)
		for _, step := range []struct {
			what  string
			frame []byte
			idle  bool
		}{
			{"an earlier heartbeat", heartbeat, false},
			{"a later heartbeat", heartbeat, true},
			{"part of a body on a slow network", AppendBody(nil, 1, []byte("body"), MinFrameMax), false},
		} {
			time.Sleep(time.Second)
			if _, err := broker.Write(step.frame); err != nil {
				t.Fatal(err)
			}
			if synctest.Wait(); conn.IdleAfter(asked) != step.idle {
				t.Errorf("after %s, idle is %t", step.what, !step.idle)
			}
		}
	})
}
