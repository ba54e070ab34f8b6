//go:build unix

package push

import (
	"errors"
	"net"
	"syscall"
)

// readWouldWait reports whether the socket is open and has nothing to read. It may consume
// a byte, so the socket is of no more use if it reports false.
func readWouldWait(socket net.Conn) (would bool) {
	raw, err := socket.(syscall.Conn).SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		var one [1]byte
		_, err := syscall.Read(int(fd), one[:])
		would = errors.Is(err, syscall.EAGAIN)
	}) == nil && would
}
