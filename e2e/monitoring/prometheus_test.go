//go:build deploy

package monitoring

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/e2e/internal/shell"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// prometheus is the address of a real one.
type prometheus string

// startPrometheus scrapes the sidecar as the job billing, with the alert rules loaded.
func startPrometheus(t *testing.T, sidecar string) prometheus {
	address := testbroker.FreeAddr(t)
	config := fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: billing, static_configs: [{targets: [%q]}]}
  - {job_name: not-a-sidecar, static_configs: [{targets: [%q]}]}
`, shell.Path(rules), sidecar, address)
	shell.Serve(t, exec.Command("prometheus", "--config.file", rig.WriteFile(t, "prometheus.yaml", config),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", address))
	return prometheus(address)
}

// sample is a series in the answer to a query.
type sample struct {
	Labels map[string]string `json:"metric"`
	Value  [2]any            // the time, and the number as a string
}

// query returns an error if there is no data.
func (p prometheus) query(expression string) ([]sample, error) {
	_, text, err := rig.Get("http://" + string(p) + "/api/v1/query?query=" + url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	var answer struct{ Data struct{ Result []sample } }
	if json.Unmarshal([]byte(text), &answer) != nil || len(answer.Data.Result) == 0 {
		return nil, fmt.Errorf("%s has no data: %s", expression, text)
	}
	for _, s := range answer.Data.Result {
		if s.Value[1] == "NaN" {
			return nil, fmt.Errorf("%s is not a number: %s", expression, text)
		}
	}
	return answer.Data.Result, nil
}

// await waits until a query has data.
func (p prometheus) await(t *testing.T, expression string) (samples []sample) {
	t.Helper()
	testbroker.Await(t, func() (err error) {
		samples, err = p.query(expression)
		return err
	})
	return samples
}
