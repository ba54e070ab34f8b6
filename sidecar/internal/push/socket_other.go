//go:build !unix

package push

import "net"

// readWouldWait cannot tell here, so no connection is used twice.
func readWouldWait(net.Conn) bool { return false }
