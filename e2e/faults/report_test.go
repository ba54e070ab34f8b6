package faults

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/antidote-mq/antidote/e2e/faults/history"
	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

// judge fails the test for each kind of violation, with its first few cases.
func (r *run) judge() history.Report {
	report := read(&r.load, func() history.Report { return history.Check(&r.history) })
	cases := map[history.Breach]int{}
	for _, v := range report.Violations {
		if cases[v.Breach]++; cases[v.Breach] <= 4 {
			r.t.Errorf("%s: %s", v.Breach, v.Detail)
		}
	}
	r.t.Logf("seed %d, violations %v\n%s", r.seed, cases, history.Summary(report))
	return report
}

// save writes the history, the sidecars' logs and RabbitMQ's errors, if a directory was named for them.
func (r *run) save() {
	if *outFlag == "" {
		return
	}
	stem := filepath.Join(*outFlag, fmt.Sprintf("%s-%d", strings.ReplaceAll(r.t.Name(), "/", "-"), r.seed))
	must(r.t, os.MkdirAll(*outFlag, 0o755))
	var logs strings.Builder
	for i, p := range read(&r.load, func() []*rig.Process { return r.sidecars }) {
		fmt.Fprintf(&logs, "sidecar %d\n%s", i, p.Log())
	}
	if s, ok := r.site.(*rabbitSite); ok {
		for i, node := range s.RabbitCluster {
			fmt.Fprintf(&logs, "node %d\n%s", i, node.LoggedErrors())
		}
	}
	must(r.t, os.WriteFile(stem+".log", []byte(logs.String()), 0o644))
	file, err := os.Create(stem + ".json.gz")
	must(r.t, err)
	defer file.Close()
	packed := gzip.NewWriter(file)
	must(r.t, read(&r.load, func() error { return json.NewEncoder(packed).Encode(r.history) }))
	must(r.t, packed.Close())
}

// explainStall logs what each RabbitMQ node knows of the queues, as no sidecar's log shows a member that is missing or behind.
func (r *run) explainStall() {
	if s, ok := r.site.(*rabbitSite); ok {
		for i, node := range s.RabbitCluster {
			r.t.Logf("node %d: %s", i, node.RaftState())
		}
	}
}

// loadAverage is that of the last minute, or zero where it cannot be read.
func loadAverage() (load float64) {
	text, _ := os.ReadFile("/proc/loadavg")
	_, _ = fmt.Sscan(string(text), &load)
	return load
}
