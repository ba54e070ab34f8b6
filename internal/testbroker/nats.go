package testbroker

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// NATSServer is an embedded server with JetStream.
type NATSServer struct {
	URL string
	// Login is what this package's own connections need, where the server's
	// options ask for TLS or credentials. Set it before making a queue.
	Login []nats.Option

	options *server.Options
	running *server.Server
}

// StartNATS starts a server that stops after the test. If configure is not nil,
// it may change the options first.
func StartNATS(t testing.TB, configure func(*server.Options)) *NATSServer {
	t.Helper()
	port, err := freePort()
	must(t, "find a port", err)
	s := &NATSServer{options: &server.Options{
		Host: loopback, Port: port, JetStream: true, StoreDir: t.TempDir(), NoLog: true, NoSigs: true,
	}}
	if configure != nil {
		configure(s.options)
	}
	s.Start(t)
	t.Cleanup(s.Stop)
	s.URL = s.running.ClientURL()
	return s
}

// Start runs a stopped server again, on the same port and store.
func (s *NATSServer) Start(t testing.TB) {
	t.Helper()
	running, err := server.NewServer(s.options.Clone())
	must(t, "configure NATS", err)
	s.running = running
	running.Start()
	if !running.ReadyForConnections(Patience) {
		t.Fatal("NATS did not start")
	}
}

// Stop shuts the server down. It is safe to repeat.
func (s *NATSServer) Stop() {
	s.running.Shutdown()
	s.running.WaitForShutdown()
}

// Restart is Stop, then Start.
func (s *NATSServer) Restart(t testing.TB) {
	t.Helper()
	s.Stop()
	s.Start(t)
}

// Reload changes the options of the running server, as an edit of its file and a SIGHUP do.
func (s *NATSServer) Reload(t testing.TB, configure func(*server.Options)) {
	t.Helper()
	configure(s.options)
	must(t, "reload NATS", s.running.ReloadOptions(s.options.Clone()))
}

// Reconfigure is Restart, with options that configure has changed.
func (s *NATSServer) Reconfigure(t testing.TB, configure func(*server.Options)) {
	t.Helper()
	configure(s.options)
	s.Restart(t)
}

// Connect opens a connection that is closed after the test.
func (s *NATSServer) Connect(t testing.TB) *nats.Conn {
	t.Helper()
	conn := s.dial(t)
	t.Cleanup(conn.Close)
	return conn
}

func (s *NATSServer) dial(t testing.TB) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(s.URL, append([]nats.Option{nats.Timeout(Patience)}, s.Login...)...)
	must(t, "connect to NATS", err)
	return conn
}
