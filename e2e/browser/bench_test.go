//go:build browser

package browser

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/e2e/internal/shell"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// BenchmarkConsole times a new console's pages, and weighs its tabs, on growing numbers of dead letters.
func BenchmarkConsole(b *testing.B) {
	rig.GrowDeadLetters(b, func(b *testing.B, r *rig.Rig, n int) {
		first := startChromium(b)
		// seconds returns how long a page takes, from asking for it, to show all that the expression wants.
		seconds := func(expression string) float64 {
			poll := chromedp.Poll[float64]("("+expression+") && performance.now()",
				chromedp.WithPollingInterval(50*time.Millisecond), chromedp.WithPollingTimeout(10*time.Minute))
			milliseconds, err := chromedp.Run(first.ctx, poll)
			shell.Must(b, err)
			return milliseconds / 1000
		}
		const aRow = `document.querySelector('main tbody tr')`
		whole := fmt.Sprintf(`document.body.innerText.includes('List all ' + (%d).toLocaleString('en')) && !document.querySelector('.reading')`, n)
		queue := "/queues/" + r.Queue.Name

		// A browser's first page costs it more than any later one, whatever that page is.
		console := r.StartConsole()
		first.visit(console.URL + "/healthz")
		first.visit(console.URL)
		b.ReportMetric(seconds(aRow), "overview-s")
		first.visit(console.URL + queue)
		b.ReportMetric(seconds(aRow), "first-groups-s")
		b.ReportMetric(seconds(whole), "all-groups-s")
		first.visit(console.URL + queue + "/dead-letters?search=order-9999")
		b.ReportMetric(seconds(aRow), "search-s")
		first.click("order-9999")
		first.see("Timeline")
		run(first, chromedp.Reload())
		b.ReportMetric(seconds(`document.querySelector('.timeline')`), "message-s")
		b.ReportMetric(float64(console.PeakMemory())/(1<<20), "peak-MiB")
		console.Stop()

		// Every letter has now been read, which on RabbitMQ is the slow case.
		proxy := r.ViaProxy()
		console = r.StartConsole()
		first.visit(console.URL + queue)
		b.ReportMetric(seconds(aRow), "first-groups-again-s")
		seconds(whole)
		// A console that starts within a minute of a death reads once more, however many tabs are open.
		for settled := false; !settled; time.Sleep(time.Second) {
			_, groups, err := rig.Get(console.URL + "/api/v1" + queue + "/groups")
			shell.Must(b, err)
			settled = strings.Contains(groups, `"stale":false`)
		}
		b.ReportMetric(bytesASecond(proxy), "1-tab-B/s")
		for range 9 {
			another := first.another()
			another.visit(console.URL + queue)
			another.see("List all")
			another.check("the tab keeps itself current", "!document.hidden")
		}
		first.check("the tab keeps itself current", "!document.hidden")
		b.ReportMetric(bytesASecond(proxy), "10-tabs-B/s")
		b.ReportMetric(0, "ns/op")
	})
}

func bytesASecond(proxy *testbroker.Proxy) float64 {
	const window = 20 * time.Second
	before := proxy.Sent()
	time.Sleep(window)
	return float64(proxy.Sent()-before) / window.Seconds()
}
