package sidecar

import (
	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/sidecar/internal/pull"
)

// openPull opens the pull door. It reads with the sidecar's own login, so it
// serves only queues that the configuration names, never one that a caller picks.
func (s *sidecar) openPull() error {
	guards := map[string]door.Guard{}
	for _, name := range s.config.Pulled() {
		g, err := s.guards.get(name)
		if err != nil {
			return err
		}
		guards[name] = g
	}
	d := pull.Open(guards)
	s.api.Handle("/", d)
	s.doors = append(s.doors, d)
	return nil
}
