package testbroker

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

// Ports come from below the range that the kernel hands out, so that no outgoing
// connection takes one before its server starts, or while that restarts.
const (
	loopback  = "127.0.0.1"
	firstPort = 10000
	portCount = 22000
)

var (
	portOffset = rand.Int64N(portCount) // keeps test processes apart
	portsTried atomic.Int64
)

// FreeAddr returns a loopback host:port on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := freePort()
	must(t, "find a port", err)
	return loopbackAddr(port)
}

func freePort() (int, error) {
	for range portCount {
		port := firstPort + int((portOffset+portsTried.Add(1))%portCount)
		if listener, err := net.Listen("tcp", loopbackAddr(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("no loopback port is free")
}

func loopbackAddr(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}
