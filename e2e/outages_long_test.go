//go:build long

package e2e

import (
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
)

func TestOutageOfAnAppThatTakesTwoASecond(t *testing.T) {
	rig.EveryKind.Run(t, func(t *testing.T, r *rig.Rig) { findRate(t, r, 2, 120, 0) })
}
