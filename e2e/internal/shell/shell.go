// Package shell runs the programs that people build and deploy antidote with.
package shell

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Path returns the absolute path of a file in the checkout.
func Path(name string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(self), "../../..", name)
}

// Tool returns a command for one of the programs that scripts/tool pins.
func Tool(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(Path("scripts/tool"), append([]string{name}, args...)...)
	cmd.Dir = Path(".")
	return cmd
}

// Try returns a command's standard output, and an error with all that it said.
func Try(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Do is Try for a command that must succeed.
func Do(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	stdout, err := Try(cmd)
	Must(t, err)
	return stdout
}

// Run is Do for a program on PATH.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return Do(t, exec.Command(program, args...))
}

// Serve runs a server until the test ends. A failed test shows the end of its log.
func Serve(t testing.TB, cmd *exec.Cmd) {
	t.Helper()
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%s ended with:\n%s", cmd, log.String()[max(log.Len()-1000, 0):])
		}
	})
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
