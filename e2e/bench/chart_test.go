//go:build bench

package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const (
	chartWidth, chartMargin = 840, 16
	labelWidth, panelWidth  = 130, 230
	longestBar, rowHeight   = 160, 22
)

var panels = []struct {
	title string
	of    func(*figures) series
}{
	{"Messages a second", func(f *figures) series { return f.rate }},
	{"Sidecar CPU, µs a message", func(f *figures) series { return f.cpu }},
	{"Sidecar memory, MiB", func(f *figures) series { return f.rss }},
}

// drawChart writes an SVG of the medians, with a row of panels for each backlog.
func drawChart(t *testing.T, path string, ways []way, all map[backlog]map[string]*figures) {
	var svg strings.Builder
	text := func(x, y int, weight, words string) {
		fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" font-weight=\"%s\">%s</text>\n", x, y+15, weight, words)
	}
	top := chartMargin
	for _, b := range usualWork {
		text(chartMargin, top, "bold", b.String())
		for i, w := range ways {
			text(chartMargin, top+(i+1)*rowHeight, "normal", w.name)
		}
		for p, panel := range panels {
			left, most := chartMargin+labelWidth+p*panelWidth, 0.0
			text(left, top, "bold", panel.title)
			for _, w := range ways {
				if all[b][w.name] == nil || len(all[b][w.name].rate) == 0 {
					fmt.Printf("No chart: it needs %s on %s, which -run left out.\n", w.name, b)
					return
				}
				most = max(most, panel.of(all[b][w.name]).median())
			}
			for i, w := range ways {
				values, y, colour := panel.of(all[b][w.name]), top+(i+1)*rowHeight, "#9aa4ae"
				if strings.HasPrefix(w.name, "antidote") {
					colour = "#0b7a62"
				}
				length := int(longestBar * values.median() / most)
				fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"15\" fill=\"%s\"/>\n", left, y+3, length, colour)
				text(left+length+6, y, "normal", values.whole())
			}
		}
		top += (len(ways)+1)*rowHeight + chartMargin
	}
	must(t, os.WriteFile(path, fmt.Appendf(nil,
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, top, &svg), 0o644))
}
