package pull

import (
	"cmp"
	"math"
	"net/http"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/httpapi"
)

// verbs are what an app can do with a lease. Each has a path for one lease, and
// a path for many.
var verbs = map[string]verb{
	"ack":         {prepare: settleAs(policy.Success, "")},
	"retry":       {prepare: settleAs(policy.Failure, "the app asked for a retry")},
	"dead-letter": {prepare: settleAs(policy.Poison, "the app asked for a dead letter")},
	"extend":      {prepare: extend, parameters: []string{"lease"}},

	"end-conversation": {prepare: endConversation, takesFault: true},
}

type verb struct {
	parameters []string
	takesFault bool
	// prepare checks a call, before any of its leases is touched.
	prepare func(call) (action, error)
}

// action reports false if the lease is gone.
type action func(all *leases, id string) bool

// call is a verb's body and query.
type call struct {
	Leases      []string `json:"leases"`
	Error       string   `json:"error"`
	Delay       string   `json:"delay"`
	Code        *int     `json:"code"`
	Description *string  `json:"description"`
	query       query
}

var errDelay = badRequest("only retry takes a delay")

func settleAs(outcome policy.Outcome, cause string) func(call) (action, error) {
	return func(c call) (_ action, err error) {
		verdict := door.Verdict{Outcome: outcome, Cause: cause, Detail: c.Error}
		switch {
		case c.Delay == "":
		case outcome != policy.Failure:
			err = errDelay
		default:
			// How much of a delay is honoured is the policy's affair.
			verdict.Delay, err = duration("delay", c.Delay, 0, math.MaxInt64)
		}
		return func(all *leases, id string) bool { return all.settle(id, verdict) }, err
	}
}

func endConversation(c call) (action, error) {
	fault := policy.Fault{Code: policy.DefaultCode}
	if c.Code != nil {
		fault.Code = *c.Code
	}
	if c.Description != nil {
		fault.Description = *c.Description
	}
	if err := fault.Check(); err != nil {
		return nil, badRequest("%v", err)
	}
	if c.Delay != "" {
		return nil, errDelay
	}
	if c.Description == nil {
		fault.Description = c.Error
	}
	verdict := door.Verdict{Outcome: policy.Poison, Cause: "the app ended the conversation", Detail: cmp.Or(c.Error, fault.Description), End: &fault}
	return func(all *leases, id string) bool { return all.settle(id, verdict) }, nil
}

func extend(c call) (action, error) {
	if c.Delay != "" {
		return nil, errDelay
	}
	return func(all *leases, id string) bool { return all.extend(id, c.query.lease) }, nil
}

func (v verb) read(w http.ResponseWriter, r *http.Request) (listed []string, act action, err error) {
	var c call
	if err := readQuery(r, &c.query, v.parameters...); err != nil {
		return nil, nil, err
	}
	if err := httpapi.ReadJSON(w, r, maxBody, &c); err != nil {
		return nil, nil, err
	}
	if !v.takesFault && (c.Code != nil || c.Description != nil) {
		return nil, nil, badRequest("only end-conversation takes a code or a description")
	}
	act, err = v.prepare(c)
	return c.Leases, act, err
}

func (d *Door) forOne(v verb) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		listed, act, err := v.read(w, r)
		switch {
		case err != nil:
			return err
		case listed != nil:
			return badRequest("this path names its lease; for a list, leave the lease out of the path")
		case !act(&d.leases, r.PathValue("lease")):
			return httpapi.Problemf(http.StatusGone, "the lease has passed, is settled already, or is not from this sidecar")
		}
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
}

// report answers a call for many leases.
type report struct {
	Gone []string `json:"gone"`
}

func (d *Door) forMany(v verb) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		listed, act, err := v.read(w, r)
		if err != nil {
			return err
		}
		if listed == nil || len(listed) > maxMessages {
			return badRequest(`want a body such as {"leases": ["…"]}, with at most %d`, maxMessages)
		}
		result, seen := report{Gone: []string{}}, make(map[string]bool, len(listed))
		for _, id := range listed {
			if !seen[id] && !act(&d.leases, id) {
				result.Gone = append(result.Gone, id)
			}
			seen[id] = true
		}
		httpapi.WriteJSON(w, result)
		return nil
	}
}
