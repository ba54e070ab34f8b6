//go:build deploy

// Package dist tests what `make dist` has built. Run it with `make e2e-dist`, on Linux.
package dist

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/shell"
)

var version = os.Getenv("VERSION")

func artifact(system, arch, extension string) string {
	return shell.Path(fmt.Sprintf("dist/antidote_%s_%s_%s.%s", version, system, arch, extension))
}

// unpack returns the path of the binary in an archive.
func unpack(t *testing.T, system, arch string) string {
	dir := t.TempDir()
	shell.Run(t, "tar", "-xzf", artifact(system, arch, "tar.gz"), "-C", dir)
	return filepath.Join(dir, "antidote")
}

// expectWorks runs the binary outside the checkout. The demo fails unless its orders add up.
func expectWorks(t *testing.T, binary, version string) {
	t.Helper()
	run := func(arg string) string {
		cmd := exec.Command(binary, arg)
		cmd.Dir = t.TempDir()
		return shell.Do(t, cmd)
	}
	if got := run("--version"); !strings.Contains(got, version) {
		t.Errorf("--version prints %q, want %s", got, version)
	}
	if story := run("demo"); !strings.Contains(story, "dead letter") {
		t.Errorf("the demo prints:\n%s", story)
	}
}

func TestEveryPlatformIsBuiltAndSummed(t *testing.T) {
	t.Parallel()
	check := exec.Command("sha256sum", "--check", "checksums.txt")
	check.Dir = shell.Path("dist")
	summed := shell.Do(t, check)
	for _, arch := range []string{"amd64", "arm64"} {
		for _, file := range []string{artifact("linux", arch, "deb"), artifact("linux", arch, "tar.gz"), artifact("darwin", arch, "tar.gz")} {
			if !strings.Contains(summed, filepath.Base(file)) {
				t.Errorf("%s has no checksum", file)
			}
		}
		for _, system := range []string{"linux", "darwin"} {
			info, err := buildinfo.ReadFile(unpack(t, system, arch))
			shell.Must(t, err)
			for key, value := range map[string]string{"GOOS": system, "GOARCH": arch, "CGO_ENABLED": "0"} {
				if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
					t.Errorf("the binary for %s/%s was not built with %s=%s", system, arch, key, value)
				}
			}
		}
	}
}

func TestArchive(t *testing.T) {
	t.Parallel()
	expectWorks(t, unpack(t, "linux", runtime.GOARCH), version)
}

// TestDeb only unpacks the package, so as to leave the machine as it is.
func TestDeb(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	shell.Run(t, "dpkg-deb", "--extract", artifact("linux", runtime.GOARCH, "deb"), root)
	expectWorks(t, root+"/usr/bin/antidote", version)

	// It only warns of an unknown key, so it must say nothing at all.
	verify := exec.Command("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", "--root", root, root+"/lib/systemd/system/antidote.service")
	if complaint, err := verify.CombinedOutput(); err != nil || len(complaint) > 0 {
		t.Errorf("systemd does not accept the unit (%v): %s", err, complaint)
	}
}

func TestInstallFromAClone(t *testing.T) {
	t.Parallel()
	clone, bin := t.TempDir(), t.TempDir()
	shell.Run(t, "git", "clone", "--quiet", "file://"+shell.Path("."), clone)
	// With a release's flags, it finds the dependencies compiled.
	install := exec.Command("go", "-C", clone, "install", "-trimpath", "-buildvcs=true", "./cmd/antidote")
	install.Env = append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0")
	shell.Do(t, install)
	shell.Must(t, os.RemoveAll(clone))
	expectWorks(t, filepath.Join(bin, "antidote"), "antidote version v")
}
