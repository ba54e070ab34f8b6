package rabbitmq

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/antidote-mq/antidote/adapters/internal/conformance"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbroker.Kind{testbroker.Classic, testbroker.Quorum} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			conformance.Run(t, kind, Open)
		})
	}
}
