package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestCloseSendsWhatIsQueuedAndNoMore(t *testing.T) {
	ours, theirs := net.Pipe()
	w := NewWriter(ours)
	w.Add([]byte("PING\r\n"))
	w.AddMsg("a", "1", []byte("b"), []byte("hdr"), []byte("hi"))
	w.Close()
	if w.AddMsg("late", "1", nil, nil, nil) {
		t.Error("a closed writer took a message")
	}
	go func() {
		defer ours.Close()
		if err := w.Run(); err != nil {
			t.Error(err)
		}
	}()
	if sent, _ := io.ReadAll(theirs); string(sent) != "PING\r\nHMSG a 1 b 3 5\r\nhdrhi\r\n" {
		t.Errorf("sent %q", sent)
	}
}

func TestAPeerThatStopsReadingHoldsTheSenderBackAndIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		defer theirs.Close()
		w, ended, began := NewWriter(ours), make(chan error, 1), time.Now()
		w.Add([]byte("PING\r\n"))
		go func() { ended <- w.Run() }()
		synctest.Wait()
		w.Add(make([]byte, highWater+1))
		w.AwaitRoom()
		if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) != stallTimeout {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}
