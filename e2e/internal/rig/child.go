package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
)

// A child app is the test's own executable, started again with childVariable
// set. It serves the door, and asks the test's process what to do with each
// message, so handlers and the record of calls outlive its crashes.
const childVariable = "E2E_CHILD_APP"

type childSpec struct {
	Wiring Wiring
	Parent string // the address of the test's handler
}

// Handle makes a handler callable by net/rpc.
func (h Handler) Handle(m Message, reply *Reply) error {
	*reply = h(m)
	return nil
}

// StartChildApp runs the app as a process of its own, which dies on a [Crash]
// and is started again whenever it has ended. If afterExit is not nil, it is
// called in between, on another goroutine than the test's.
func (p *Pod) StartChildApp(handle Handler, afterExit func()) {
	t := p.rig.t
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, "serve the handler", err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server := rpc.NewServer()
			_ = server.Register(p.recording(oneLife(handle)))
			go server.ServeConn(conn)
		}
	}()
	spec, err := json.Marshal(childSpec{Wiring: p.Wiring, Parent: listener.Addr().String()})
	must(t, "describe the app", err)
	self, err := os.Executable()
	must(t, "find the test's executable", err)

	p.runApp(func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, self)
		cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(spec)), os.Stderr
		if _, err := cmd.StdinPipe(); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		p.child.Store(cmd.Process)
		err := cmd.Wait()
		if afterExit != nil && ctx.Err() == nil {
			afterExit()
		}
		return err
	})
}

// oneLife is the handler of one process. What it has not finished when it crashes, it never does.
func oneLife(handle Handler) Handler {
	var crashed atomic.Bool
	return func(m Message) Reply {
		reply := handle(m)
		if reply.Outcome == Crash || crashed.Load() {
			crashed.Store(true)
			return Reply{Outcome: Crash}
		}
		return reply
	}
}

// SignalApp sends a signal to the child app's current process.
func (p *Pod) SignalApp(signal syscall.Signal) {
	p.rig.t.Helper()
	must(p.rig.t, "signal the app", p.child.Load().Signal(signal))
}

// SignalSidecar sends a signal to the sidecar's current process.
func (p *Pod) SignalSidecar(signal syscall.Signal) {
	p.rig.t.Helper()
	must(p.rig.t, "signal the sidecar", p.Sidecar.cmd.Process.Signal(signal))
}

// runChild is the child's main function. It returns when the test's process is
// gone, or after SIGTERM.
func runChild(ctx context.Context, description string) error {
	var spec childSpec
	if err := json.Unmarshal([]byte(description), &spec); err != nil {
		return fmt.Errorf("reading %s: %w", childVariable, err)
	}
	parent, err := rpc.Dial("tcp", spec.Parent)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	door := doors[slices.IndexFunc(doors, func(d *Door) bool { return d.Name == spec.Wiring.Door })]
	_ = keepRunning(ctx, func() error {
		return door.Serve(ctx, spec.Wiring, func(m Message) (reply Reply) {
			if err := parent.Call("Handler.Handle", m, &reply); err != nil || reply.Outcome == Crash {
				os.Exit(1)
			}
			return reply
		})
	})
	return nil
}
