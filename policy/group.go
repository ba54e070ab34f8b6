package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// MaxPausedGroups is how many groups can be paused. The failures of any more count against the whole queue.
	MaxPausedGroups = 32
	// maxGroups is how many groups with failures are tracked.
	maxGroups    = 256
	maxGroupName = 255
	// While no group has failed, a success's group is looked at only for the first
	// sampledSuccesses and then once a second, so healthy messages need not be decoded.
	sampledSuccesses = 64
	// slowestGroupProbes, times probe_interval, is the most that passes between probes of a group.
	slowestGroupProbes = 12
	// longestGroupProbe, times probe_interval, is the most that an unanswered probe holds up the next.
	longestGroupProbe = 60
)

// groups tracks the groups in which messages have failed.
type groups struct {
	byName map[string]*group
	out    int
	// lastSuccesses are of the two different groups that succeeded last, the latest first.
	lastSuccesses [2]groupSuccess
	lastOut       time.Time
	changes       []GroupChange
}

type group struct {
	Streak
	touched, pausedAt, nextProbe time.Time
	turn                         probeTurn
}

// probeTurn keeps a group's next probe for the held message whose last attempt is longest ago, or that has had none.
// Held messages come back in the same order each time, so otherwise poison at their head would be every probe.
type probeTurn struct {
	lastTried time.Time
	until     time.Time // when that message is taken to have gone to another replica
}

func (t probeTurn) isFor(l *Ledger, now time.Time) bool {
	return !l.latest().Time.After(t.lastTried) || !now.Before(t.until)
}

type groupSuccess struct {
	name string
	at   time.Time
}

// PausedGroup is a group whose messages wait on the broker, uncharged.
type PausedGroup struct {
	Name  string    `json:"name"`
	Since time.Time `json:"since"`
}

// GroupChange says that a group has been paused, or has resumed.
type GroupChange struct {
	PausedGroup
	Paused bool
}

// groupOf returns "" for a message that is in no group.
func (q *Queue) groupOf(m Message) string {
	var name string
	if header, byHeader := strings.CutPrefix(q.config.GroupBy, "header:"); m == nil {
		return ""
	} else if byHeader {
		name = m.Header(header)
	} else if q.config.GroupBy == BySubject {
		name = m.Subject()
	}
	return strings.ToValidUTF8(name[:min(len(name), maxGroupName)], "?")
}

// track forgets the group that has been quiet longest, if there is no room for a new one.
func (gs *groups) track(name string, now time.Time) *group {
	g := gs.byName[name]
	if g == nil {
		if gs.byName == nil {
			gs.byName = map[string]*group{}
		}
		if len(gs.byName) >= maxGroups {
			gs.forgetOldest()
		}
		g = &group{}
		gs.byName[strings.Clone(name)] = g
	}
	g.touched = now
	return g
}

// forgetOldest frees half of the room at once, as every failure may be of a new group.
func (gs *groups) forgetOldest() {
	names := slices.SortedFunc(maps.Keys(gs.byName), func(a, b string) int {
		return cmp.Or(gs.byName[a].touched.Compare(gs.byName[b].touched), strings.Compare(a, b))
	})
	for _, name := range names[:maxGroups/2] {
		if !gs.byName[name].Out {
			delete(gs.byName, name)
		}
	}
}

func (q *Queue) noteGroupSuccess(m Message, now time.Time) {
	gs := &q.groups
	if m == nil || len(gs.byName) == 0 && q.successes > sampledSuccesses && now.Sub(gs.lastSuccesses[0].at) < time.Second {
		return
	}
	name := q.groupOf(m)
	if name != gs.lastSuccesses[0].name {
		gs.lastSuccesses[1], gs.lastSuccesses[0].name = gs.lastSuccesses[0], strings.Clone(name)
	}
	gs.lastSuccesses[0].at = now
	if g := gs.byName[name]; g != nil {
		q.resumeGroup(name, g, now)
		g.end(q.settledAt)
	}
}

// countGroupFailure reports whether the failure is its group's, which is paused, and so says nothing of the queue.
// Only a message's first charged failure counts, at its own time, so a wave of retries pauses no group.
func (q *Queue) countGroupFailure(l *Ledger, m Message, f Failed, now time.Time) bool {
	name := q.groupOf(m)
	if name == "" {
		return false
	}
	if l.Attempts == 0 {
		if g := q.groups.track(name, now); g.length() < max(q.config.After, maxStreak) {
			g.add(f)
		}
	}
	g := q.groups.byName[name]
	if g == nil {
		return false
	}
	if l.Attempts > 0 {
		q.recallFirstFailure(name, g, l.firstFailure(now))
	}
	return q.reviewGroup(name, g, now)
}

// recallFirstFailure adds a retry's first failure to a streak that has begun, unless the group has succeeded since.
// The replica that saw that failure may have been killed before it told the others.
func (q *Queue) recallFirstFailure(name string, g *group, at time.Time) {
	if pooled := g.join(q.others.Groups[name]); pooled.length() > 0 && at.After(pooled.Since) && g.length() < maxStreak {
		g.add(Failed{ID: at.UnixNano(), At: at})
	}
}

// groupFailsSlowly reports whether the attempt's group may be out, and is keeping workers from other groups until that is known.
func (q *Queue) groupFailsSlowly(a Attempt, now time.Time) bool {
	g := q.groups.byName[q.groupOf(a.message)]
	return g != nil && g.length() > 1 && now.Sub(a.at) > q.config.ProbeInterval
}

// reviewGroup pauses or resumes a group by what all replicas have seen of it, and reports whether it is paused.
func (q *Queue) reviewGroup(name string, g *group, now time.Time) bool {
	gs, pooled := &q.groups, g.join(q.others.Groups[name])
	if pooled.length()+len(g.more) < q.config.After {
		q.resumeGroup(name, g, now)
		return false
	}
	// Unless another group has succeeded since the last one was paused, it is the queue that is out.
	other := gs.lastSuccesses[0]
	if other.name == name {
		other = gs.lastSuccesses[1]
	}
	othersWork := other.at.After(gs.lastOut) && now.Sub(other.at) < q.memory
	if !g.Out && (othersWork || pooled.Out) && gs.out < MaxPausedGroups && q.weighsEvidence() {
		g.Out, g.pausedAt, g.nextProbe = true, now, now.Add(q.config.ProbeInterval)
		gs.out, gs.lastOut = gs.out+1, now
		gs.changes = append(gs.changes, GroupChange{PausedGroup{name, now}, true})
		q.streak.Failures = slices.DeleteFunc(q.streak.Failures, func(f Failed) bool {
			return slices.ContainsFunc(pooled.Failures, func(own Failed) bool { return own.ID == f.ID })
		})
		q.shareBy(now)
	}
	return g.Out
}

func (q *Queue) resumeGroup(name string, g *group, now time.Time) {
	if gs := &q.groups; g.Out {
		g.Out, gs.out = false, gs.out-1
		gs.changes = append(gs.changes, GroupChange{PausedGroup{name, g.pausedAt}, false})
		q.shareBy(now)
	}
}

// pausedGroup returns the message's group if that spares it now.
func (q *Queue) pausedGroup(l *Ledger, m Message, now time.Time) *group {
	if q.groups.out == 0 {
		return nil
	}
	if g := q.groups.byName[q.groupOf(m)]; g != nil && g.Out && q.pauseSpares(l, g.pausedAt, g.Since, now) {
		return g
	}
	return nil
}

// awaitGroup has a message wait on the broker for its group to resume.
func (q *Queue) awaitGroup(l *Ledger, g *group, now time.Time) Decision {
	l.notePause(g.Since, now)
	return waitOnBroker(l, q.config.revisit(now.Sub(g.pausedAt)), now)
}

// holdGroup keeps back a message of a paused group, unless it is to be the next probe.
func (q *Queue) holdGroup(l *Ledger, m Message, now time.Time) (d Decision, held bool) {
	g := q.pausedGroup(l, m, now)
	if g == nil {
		return d, false
	}
	hasTurn := g.turn.isFor(l, now)
	if hasTurn && !now.Before(g.nextProbe) {
		return d, false
	}
	if hasTurn {
		g.turn = probeTurn{l.latest().Time, now.Add(2*q.config.revisit(now.Sub(g.pausedAt)) + q.config.ProbeInterval)}
	}
	return q.awaitGroup(l, g, now), true
}

// probeGroup returns the message's group, if the message is a probe of it. A group has one probe at a time.
func (q *Queue) probeGroup(l *Ledger, m Message, now time.Time) *group {
	g := q.pausedGroup(l, m, now)
	if g != nil {
		g.nextProbe, g.turn = now.Add(longestGroupProbe*q.config.ProbeInterval), probeTurn{}
	}
	return g
}

// endGroupProbe sets the time of the next. Probes grow rarer as the outage lasts, and replicas share
// them, so that a sick app is not hammered. Slow ones take at most a quarter of one worker's time.
func (q *Queue) endGroupProbe(a Attempt, now time.Time) {
	if g := a.probed; g != nil {
		interval := min(max(now.Sub(g.pausedAt)/8, q.config.ProbeInterval), slowestGroupProbes*q.config.ProbeInterval)
		g.nextProbe = now.Add(max(interval*time.Duration(1+q.runningOthers(now)), 3*now.Sub(a.at)))
	}
}

// GroupChanges returns the changes since it was last called.
func (q *Queue) GroupChanges() (changes []GroupChange) {
	changes, q.groups.changes = q.groups.changes, nil
	return changes
}

// PausedGroups returns the groups that are paused, by name.
func (q *Queue) PausedGroups() (paused []PausedGroup) {
	for _, name := range slices.Sorted(maps.Keys(q.groups.byName)) {
		if g := q.groups.byName[name]; g.Out {
			paused = append(paused, PausedGroup{name, g.pausedAt.UTC()})
		}
	}
	return paused
}
