package guard

import "cmp"

const (
	// aheadBytes is about the most that a guard reads beyond what its consumers can take.
	aheadBytes = 64 << 20
	// assumedSize holds until a message has come.
	assumedSize = 1 << 20
)

// readAhead caps windows, which count messages, by the size of recent ones.
type readAhead struct {
	meanSize int64
	window   int
}

func (r *readAhead) note(size int) {
	if r.meanSize == 0 {
		r.meanSize = int64(size)
	}
	r.meanSize = max(r.meanSize+(int64(size)-r.meanSize)/64, 1)
}

// largestWindow always has room for what consumers have or ask for. Otherwise it
// changes only by half or double, as a new window is costly.
func (g *Guard) largestWindow() int {
	r := &g.readAhead
	size := cmp.Or(r.meanSize, assumedSize)
	inUse := len(g.inFlight) + len(g.delayed)
	for _, a := range g.attachments {
		inUse += int(max(min(int64(a.credit.Messages), int64(a.prefetch), a.credit.Bytes/size), 0))
	}
	if want := inUse + int(max(aheadBytes/size, 1)); inUse >= r.window || want >= 2*r.window || want <= r.window/2 {
		r.window = want
	}
	return r.window
}
