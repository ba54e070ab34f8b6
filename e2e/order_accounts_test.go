package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// accounts are conversations, each with its messages in their order.
type accounts [][]testbroker.Message

// newAccounts returns conversations that are called name0, name1 and so on. Their messages are the orders of those names.
func newAccounts(name string, n, each int) (all accounts) {
	for i := range n {
		id := fmt.Sprint(name, i)
		all = append(all, talk(id, each, id, ""))
	}
	return all
}

// mixed takes a message of each conversation in turn.
func (all accounts) mixed() (messages []testbroker.Message) {
	for i := range all[0] {
		for _, account := range all {
			messages = append(messages, account[i])
		}
	}
	return messages
}

// part returns the same stretch of each conversation.
func (all accounts) part(from, to int) (parts accounts) {
	for _, account := range all {
		parts = append(parts, account[from:to])
	}
	return parts
}

// placeInAccount returns 7 for a3-7.
func placeInAccount(m rig.Message) int {
	n, _ := strconv.Atoi(m.ID[strings.LastIndex(m.ID, "-")+1:])
	return n
}

// orderByCart keeps the conversations of [talk] in order.
func orderByCart(r *rig.Rig, flags ...string) {
	r.Set("--ordered", "--conversation-header=cart", "--queue-disable-probe-interval=200ms")
	r.Set(flags...)
}

// expectInOrder checks that no message was offered until the one before it had succeeded or, if it never
// did, had its last offer.
func expectInOrder(t *testing.T, r *rig.Rig, all ...[]testbroker.Message) {
	t.Helper()
	calls := r.Calls()
	for _, account := range all {
		var ended time.Time
		for i, m := range account {
			own := calls[m.ID]
			if len(own) == 0 {
				t.Fatalf("%s was never offered", m.ID)
			}
			if early := ended.Sub(own[0].At); early > 0 {
				t.Fatalf("%s was offered %v before %s had ended", m.ID, early, account[i-1].ID)
			}
			if at := slices.IndexFunc(own, func(c rig.Call) bool { return c.Outcome == rig.Success }); at >= 0 {
				ended = own[at].Answered
			} else {
				ended = own[len(own)-1].At
			}
		}
	}
}

// latestPod returns the one whose app had the latest offer.
func latestPod(r *rig.Rig) *rig.Pod {
	calls := r.CallsInTurn()
	return calls[len(calls)-1].Pod
}

// awaitRoles waits for one owner of the rig's queue and one standby, and returns their ids.
func awaitRoles(t *testing.T, r *rig.Rig) (owner, standby string) {
	t.Helper()
	testbroker.Await(t, func() error {
		replicas, byRole := r.Status().Replicas, map[string]string{}
		for _, replica := range replicas {
			byRole[replica.Role] = replica.ID
		}
		if owner, standby = byRole["owner"], byRole["standby"]; owner == "" || standby == "" {
			return fmt.Errorf("the replicas are %+v, want an owner and a standby", replicas)
		}
		return nil
	})
	return owner, standby
}

// awaitProgress waits until count reaches want. That may take longer than a minute, so long as it rises.
func awaitProgress(t *testing.T, what string, want int, count func() int) {
	t.Helper()
	for reached := count(); reached < want; {
		testbroker.Await(t, func() error {
			before := reached
			if reached = max(reached, count()); reached == before {
				return fmt.Errorf("%d of %d messages are %s", reached, want, what)
			}
			return nil
		})
	}
}
