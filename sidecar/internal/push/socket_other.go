//go:build !unix

package push

import "net"

// readWouldWait cannot look into a socket on this system, so no connection is used twice.
func readWouldWait(net.Conn) bool { return false }
