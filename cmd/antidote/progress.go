package main

import (
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/antidote-mq/antidote/sidecar/operator"
)

const (
	// barDelay is how long work goes on, with nothing printed, before it gets a bar.
	barDelay  = 500 * time.Millisecond
	barRedraw = 100 * time.Millisecond
)

// progressBar shows an action's progress on a terminal.
type progressBar struct {
	to io.Writer

	mu     sync.Mutex
	latest operator.Progress // with no stage while nothing is going on
	since  time.Time
	shown  operator.Progress
	bar    *progressbar.ProgressBar // or nil
}

func (m *progressBar) report(p operator.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest.Stage == "" {
		m.since = time.Now()
	}
	m.latest = p
}

// hide takes the bar away until the next report.
func (m *progressBar) hide() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest = operator.Progress{}
	m.erase()
}

func (m *progressBar) erase() {
	if m.bar != nil {
		_ = m.bar.Clear()
		m.bar = nil
	}
}

// run draws until stop is closed.
func (m *progressBar) run(stop <-chan struct{}) {
	defer m.hide()
	for {
		select {
		case <-time.After(barRedraw):
			m.draw()
		case <-stop:
			return
		}
	}
}

func (m *progressBar) draw() {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.latest
	if p.Stage == "" || time.Since(m.since) < barDelay {
		return
	}
	label := string(p.Stage)
	switch {
	case p.Stage == operator.Finishing:
		label = "putting the other dead letters back in order"
	case p.Done == 0:
		label, p.Total = "waiting for the broker, or for another reader", 0
	}
	if m.bar == nil || p.Stage != m.shown.Stage || p.Total != m.shown.Total {
		m.erase()
		options := []progressbar.Option{
			progressbar.OptionSetWriter(m.to), progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20),
			progressbar.OptionSpinnerType(14), progressbar.OptionSetSpinnerChangeInterval(0),
		}
		total := -1
		if p.Total > 0 {
			total, options = p.Total, append(options, progressbar.OptionShowCount())
		}
		m.bar = progressbar.NewOptions(total, options...)
	}
	m.shown = p
	_ = m.bar.Set(p.Done)
}

// sharing returns a writer to the same terminal, which takes the bar away first.
func (m *progressBar) sharing(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.erase()
		m.since = time.Now()
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
