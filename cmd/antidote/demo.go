package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/antidote-mq/antidote/cmd/antidote/internal/demo"
	"github.com/antidote-mq/antidote/sidecar/console"
)

// readingPause is the time that a viewer gets to read a scene's opening.
const readingPause = 1200 * time.Millisecond

func demoCommand() *cobra.Command {
	var stay bool
	var options console.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch antidote at work, with nothing to set up",
		Long: `Watch antidote guard a queue of orders against a flaky order, a poison one, an
outage and an order that kills the app. It runs the real sidecar, an embedded
NATS server and a small app, all on this machine, and cleans up after itself.
With --stay it serves the web console too, and goes on until Ctrl-C.`,
		Example: `  antidote demo
  antidote demo --stay`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if stay {
				options.Version = cmd.Root().Version
				return demo.Stay(cmd.Context(), cmd.OutOrStdout(), readingPause, options)
			}
			if cmd.Flags().Changed("addr") {
				return usagef("--addr is the console's, which needs --stay")
			}
			return demo.Run(cmd.Context(), cmd.OutOrStdout(), readingPause)
		},
	}
	cmd.Flags().BoolVar(&stay, "stay", false, "keep running, with the console and a queue for your own app")
	cmd.Flags().StringVar(&options.Address, "addr", console.DefaultAddress, "the console's `host:port`, on loopback")
	return cmd
}
