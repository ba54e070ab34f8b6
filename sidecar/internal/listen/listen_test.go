package listen

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/antidote-mq/antidote/internal/testbroker"
)

// greeter says one byte, and keeps the connection until either side ends it.
type greeter struct{}

func (greeter) Relay(ctx context.Context, app net.Conn) error {
	defer app.Close()
	defer context.AfterFunc(ctx, func() { _ = app.Close() })()
	_, _ = app.Write([]byte{1})
	_, _ = app.Read(make([]byte, 1))
	return nil
}

func TestAConnectionPastTheLimitIsRefusedUntilAnotherEnds(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	address := testbroker.FreeAddr(t)
	s, err := Bind(address, greeter{}, prometheus.NewGauge(prometheus.GaugeOpts{Name: "open"}), zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	s.Serve()
	defer s.Close()
	var last net.Conn
	served := func() bool {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(testbroker.Patience))
		if _, err = io.ReadFull(conn, make([]byte, 1)); err == nil {
			last = conn
		}
		return err == nil
	}
	for i := range maxConnections {
		if !served() {
			t.Fatalf("connection %d was refused", i+1)
		}
	}
	for range 2 {
		if served() {
			t.Fatal("a connection past the limit was served")
		}
	}
	if logs.Len() != 1 {
		t.Errorf("want one warning, got %v", logs.All())
	}
	_ = last.Close()
	testbroker.Eventually(t, "room for one more", served)
}
