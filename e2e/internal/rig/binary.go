package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const antidote = "github.com/antidote-mq/antidote/cmd/antidote"

var (
	binDir      string
	plainBinary = sync.OnceValues(func() (string, error) { return Build(antidote, "antidote") })
	raceBinary  = sync.OnceValues(func() (string, error) { return Build(antidote, "antidote-race", "-race") })
)

// Main is the TestMain of a package that uses the rig.
func Main(m *testing.M) {
	if err := runMain(m); err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		os.Exit(1)
	}
}

func runMain(m *testing.M) (err error) {
	if description := os.Getenv(childVariable); description != "" {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		return runChild(ctx, description)
	}
	if binDir, err = os.MkdirTemp("", "antidote-e2e-"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	// Both are built first, so that no test's clock runs beside the compiler.
	for _, race := range []bool{false, true} {
		if _, err := binary(race); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

// binary returns the path of antidote, with the race detector if both the test
// and TEST_RACE ask for it.
func binary(race bool) (string, error) {
	if race && os.Getenv("TEST_RACE") != "" {
		return raceBinary()
	}
	return plainBinary()
}

// Build compiles a main package, and returns the path of a program that lasts as long as [Main].
func Build(pkg, name string, flags ...string) (string, error) {
	path := filepath.Join(binDir, name)
	// Without debug information, linking takes half the time.
	args := slices.Concat([]string{"build", "-ldflags=-w", "-o", path}, flags, []string{pkg})
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return path, nil
}

// environ is the test's environment, without any setting of antidote's or OpenTelemetry's.
func environ(extra []string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "ANTIDOTE_") || strings.HasPrefix(variable, "OTEL_")
	})
	return slices.Concat(inherited, []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}, extra)
}
