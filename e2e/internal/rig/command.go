package rig

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// Begin starts a command with the rig's configuration, and does not wait. It is killed after the test.
func (r *Rig) Begin(args ...string) *Process {
	r.t.Helper()
	p := Command{Args: r.arguments(r.Config, args...)}.start(r.t)
	r.t.Cleanup(p.Kill)
	return p
}

// Environment is that of a shell in which `antidote` is the binary, with the rig's configuration file.
func (r *Rig) Environment() []string {
	r.t.Helper()
	file := r.arguments(r.Config)[1]
	return environ([]string{"ANTIDOTE_CONFIG=" + file, "PATH=" + binDir + string(os.PathListSeparator) + os.Getenv("PATH")})
}

// Interrupt is Ctrl-C.
func (p *Process) Interrupt() {
	p.t.Helper()
	must(p.t, "interrupt antidote", p.cmd.Process.Signal(syscall.SIGINT))
}

// PeakMemory returns the most bytes that the process has had resident, as Linux
// reports it, or zero once it has ended.
func (p *Process) PeakMemory() (peak int) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &peak)
	return peak << 10
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// CPUSeconds returns the processor time of a process that has ended.
func (p *Process) CPUSeconds() float64 {
	return (p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()).Seconds()
}
