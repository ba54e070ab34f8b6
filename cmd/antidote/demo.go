package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/demo"
)

// readingPause is the time that a viewer gets to read a scene's opening.
const readingPause = 1200 * time.Millisecond

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch antidote at work, with nothing to set up",
		Long: `Watch antidote guard a queue of orders against a flaky order, a poison one, an
outage and an order that kills the app. It runs the real sidecar, an embedded
NATS server and a small app, all on this machine, and cleans up after itself.`,
		Example: `  antidote demo`,
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), readingPause)
		},
	}
}
