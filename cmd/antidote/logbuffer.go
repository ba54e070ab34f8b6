package main

import (
	"io"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
)

const (
	// maxBufferedLog holds some 15,000 lines, which is far more than the sampler lets through in a burst.
	maxBufferedLog  = 4 << 20
	logFlushTimeout = 2 * time.Second
)

// logBuffer writes to standard error in the background, so that a reader which stalls
// stops no message. Each Write is one line. While the buffer is full, lines are dropped.
type logBuffer struct {
	to  io.Writer
	log *zap.Logger // writes to this buffer, and is told how many lines were dropped

	mu      sync.Mutex
	pending []byte
	dropped int
	drained chan struct{} // nil unless drain is running
}

// bufferLog is the PreRun of a command that serves. Other commands print their log
// in order with their questions and notes.
func bufferLog(cmd *cobra.Command, _ []string) {
	signal.Ignore(syscall.SIGPIPE) // or the end of the log's reader would be the end of the process
	cmd.SetErr(&logBuffer{to: cmd.ErrOrStderr(), log: zap.NewNop()})
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.pending) >= maxBufferedLog {
		b.dropped++
	} else {
		b.pending = append(b.pending, line...)
	}
	if b.drained == nil {
		b.drained = make(chan struct{})
		go b.drain()
	}
	return len(line), nil
}

func (b *logBuffer) drain() {
	for lines, dropped := b.take(); len(lines) > 0; lines, dropped = b.take() {
		if dropped > 0 {
			b.log.Error("dropped log lines, as standard error was not being read", zap.Int("lines", dropped))
		}
		_, _ = b.to.Write(lines) // there is nowhere to report a failure
	}
}

// take empties the buffer. If it was empty already, drain must end.
func (b *logBuffer) take() (lines []byte, dropped int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lines, dropped = b.pending, b.dropped
	b.pending, b.dropped = nil, 0
	if len(lines) == 0 {
		close(b.drained)
		b.drained = nil
	}
	return lines, dropped
}

// flush waits until every line is written, or for logFlushTimeout.
func (b *logBuffer) flush() {
	b.mu.Lock()
	drained := b.drained
	b.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(logFlushTimeout):
		}
	}
}
