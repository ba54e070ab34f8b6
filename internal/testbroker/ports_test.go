package testbroker

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
)

func TestAFreeAddressIsFreeAtOnceWhileOthersFork(t *testing.T) {
	forking, stop := context.WithCancel(t.Context())
	var forkers sync.WaitGroup
	defer forkers.Wait()
	defer stop()
	for range 4 {
		forkers.Go(func() {
			for forking.Err() == nil {
				_ = exec.Command("true").Run()
			}
		})
	}
	for range 1000 {
		listener, err := net.Listen("tcp", FreeAddr(t))
		must(t, "listen", err)
		must(t, "close", listener.Close())
	}
}
