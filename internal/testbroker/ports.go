package testbroker

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// Ports come from below the range that the kernel hands out, so that no outgoing
// connection takes one before its server starts, or while that restarts. To keep
// test processes apart, each claims blocks of them, by listening on a block's first port.
const (
	loopback   = "127.0.0.1"
	firstPort  = 10000
	blockSize  = 100
	blockCount = 220
)

var ports struct {
	sync.Mutex
	claims    []net.Listener // open until the process ends
	next, end int            // what is left of the latest block
}

// FreeAddr returns a loopback host:port on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := freePort()
	must(t, "find a port", err)
	return loopbackAddr(port)
}

func freePort() (int, error) {
	ports.Lock()
	defer ports.Unlock()
	for ports.next < ports.end || claimBlock() {
		port := ports.next
		ports.next++
		if checkFree(loopbackAddr(port)) == nil {
			return port, nil
		}
	}
	return 0, errors.New("no loopback port is free")
}

func claimBlock() bool {
	for _, block := range rand.Perm(blockCount) {
		first := firstPort + block*blockSize
		if claim, err := net.Listen("tcp", loopbackAddr(first)); err == nil {
			ports.claims, ports.next, ports.end = append(ports.claims, claim), first+1, first+blockSize
			return true
		}
	}
	return false
}

// checkFree keeps forks out while it tries the address: a child holds its
// parent's sockets until its exec, and so would hold the port.
func checkFree(addr string) error {
	at := netip.MustParseAddrPort(addr)
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}),
		syscall.Close(fd),
	)
}

func loopbackAddr(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}

// SocketPath returns a free path for a Unix socket. One under t.TempDir can be too long.
func SocketPath(t testing.TB) string {
	t.Helper()
	path := filepath.Join(os.TempDir(), unique()+".sock")
	t.Cleanup(func() { _ = os.Remove(path) })
	return path
}
