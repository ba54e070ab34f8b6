package demo

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/antidote-mq/antidote/internal/door"
)

// order is a message's body.
type order struct {
	Cents int    `json:"cents"`
	Bank  string `json:"bank,omitzero"`
	Pages int    `json:"pages,omitzero"` // of its invoice
}

// slowBank does not answer during an order's first cycle.
const slowBank = "slow"

// call is one attempt, as the app saw it.
type call struct {
	order          string
	attempt, cycle int
	failure        string // "" if the order was billed
}

// app is the billing app. It has no code for retries: it only answers 200 or 500.
type app struct {
	databaseDown, vouchersDown atomic.Bool

	mu    sync.Mutex
	calls []call
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := call{order: r.Header.Get("Antidote-Message-Id")}
	c.attempt, _ = strconv.Atoi(r.Header.Get(door.HeaderAttempt))
	c.cycle, _ = strconv.Atoi(r.Header.Get(door.HeaderCycle))
	var o order
	err := json.NewDecoder(r.Body).Decode(&o)

	a.mu.Lock()
	switch {
	case a.databaseDown.Load():
		c.failure = "the database is down"
	case a.vouchersDown.Load() && r.Header.Get("Antidote-Subject") == voucherSubject:
		c.failure = "the voucher service is down"
	case err != nil:
		c.failure = "cannot parse the amount"
	case o.Bank == slowBank && c.cycle == 0:
		c.failure = "the bank timed out"
	}
	a.calls = append(a.calls, c)
	a.mu.Unlock()
	if c.failure != "" {
		http.Error(w, c.failure, http.StatusInternalServerError)
	}
}

// callsFor returns the attempts at the given orders, oldest first.
func (a *app) callsFor(orders ...string) []call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.calls), func(c call) bool { return !slices.Contains(orders, c.order) })
}

// billed counts how many of the orders have succeeded, and how often one did so again.
func (a *app) billed(orders ...string) (distinct, repeats int) {
	successes := slices.DeleteFunc(a.callsFor(orders...), func(c call) bool { return c.failure != "" })
	seen := map[string]bool{}
	for _, c := range successes {
		seen[c.order] = true
	}
	return len(seen), len(successes) - len(seen)
}
