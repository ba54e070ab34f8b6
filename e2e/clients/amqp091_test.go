//go:build clients

package clients

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

const (
	amqp091 = "github.com/rabbitmq/amqp091-go"
	// slowest opens 80,000 channels, which takes longer than all the others together.
	slowest = "TestChannelCounterShouldNotPanicIssue136"
)

var (
	testFunction = regexp.MustCompile(`(?m)^func (Test\w+)\(t `)
	testResult   = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\w+)`)
)

func TestGoClientsOwnSuiteGivesTheSameResultsThroughTheListener(t *testing.T) {
	t.Parallel()
	suite := filepath.Join(t.TempDir(), "amqp091.test")
	goTool(t, "test", "-c", "-tags=integration", "-vet=off", "-o", suite, amqp091)
	dir := goTool(t, "list", "-m", "-f={{.Dir}}", amqp091)
	var names []string
	for _, file := range []string{"integration_test.go", "connection_test.go"} {
		source, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range testFunction.FindAllSubmatch(source, -1) {
			if name := string(match[1]); name != slowest || !testing.Short() {
				names = append(names, name)
			}
		}
	}

	run := func(url string) (results map[string]string, output []byte) {
		cmd := exec.CommandContext(t.Context(), suite, "-test.v", "-test.timeout=10m", "-test.run=^("+strings.Join(names, "|")+")$")
		cmd.Dir, cmd.Env = t.TempDir(), []string{"AMQP_URL=" + url}
		output, _ = cmd.CombinedOutput() // each test's result is compared instead
		results = map[string]string{}
		for _, match := range testResult.FindAllSubmatch(output, -1) {
			results[string(match[2])] = string(match[1])
		}
		return results, output
	}
	r := rig.New(t, rig.AMQP, testbroker.Reserve(t, testbroker.Classic))
	direct, _ := run(r.Queue.URL)
	through, output := run(startListener(r, "--queue=*").Wiring.ListenerURL())

	tally := map[string]int{}
	for _, result := range through {
		tally[result]++
	}
	t.Logf("of %d tests, through the listener: %v", len(names), tally)
	if diff := cmp.Diff(direct, through); diff != "" || len(through) != len(names) || tally["PASS"] < len(names)*9/10 {
		t.Errorf("results (-direct +through):\n%s\n%s", diff, output[max(len(output)-20_000, 0):])
	}
}

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v", args, err)
	}
	return strings.TrimSpace(string(output))
}
