package operator

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/antidote-mq/antidote/internal/config"
	"github.com/antidote-mq/antidote/internal/testbroker"
	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/internal/conversation"
)

func TestAnEndIsRefusedIfItIsBadOrOneTooMany(t *testing.T) {
	t.Parallel()
	q := testbroker.NewQueue(t, testbroker.JetStream)
	o, fault := operatorOf(t, q), policy.Fault{Code: 1}
	o.Config = config.Default()
	for id, bad := range map[string]policy.Fault{"": fault, "a": {}, "b": {Code: 1, Description: strings.Repeat("x", 3001)}} {
		if _, err := o.EndConversation(t.Context(), q.Name, id, bad); !errors.Is(err, ErrBadInput) {
			t.Errorf("ending %q with code %d: %v", id, bad.Code, err)
		}
	}

	_, err := o.EndConversation(t.Context(), q.Name, "first", fault)
	must(t, err)
	var filling errgroup.Group
	filling.SetLimit(64)
	for i := range policy.MaxEndedByOperator - 1 {
		e := conversation.Ended{Queue: q.Name, ID: strconv.Itoa(i), Ending: o.Config.Policy.End(fault, "pod", time.Now())}
		filling.Go(func() error { return o.Broker.Records().Put(t.Context(), e.Record()) })
	}
	must(t, filling.Wait())
	if _, err := o.EndConversation(t.Context(), q.Name, "more", fault); err == nil || !strings.Contains(err.Error(), "which is the limit") {
		t.Fatalf("one more than the limit: %v", err)
	}
	_, err = o.ReopenConversation(t.Context(), q.Name, "first")
	must(t, err)
	_, err = o.EndConversation(t.Context(), q.Name, "more", fault)
	must(t, err)
}
