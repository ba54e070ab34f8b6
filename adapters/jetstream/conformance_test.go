package jetstream

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/antidote-mq/antidote/adapters/internal/conformance"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.Run(t, testbroker.JetStream, Open)
}
