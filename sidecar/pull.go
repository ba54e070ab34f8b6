package sidecar

import (
	"go.uber.org/zap"

	"github.com/antidote-mq/antidote/internal/door"
	"github.com/antidote-mq/antidote/sidecar/internal/pull"
)

// openPull opens the pull door. It reads with the sidecar's own login, so it
// serves only queues that the configuration names, never one that a caller picks.
func (s *sidecar) openPull() error {
	guards := map[string]door.Guard{}
	for _, name := range s.config.Pulled() {
		g, err := s.guards.Get(name)
		if err != nil {
			return err
		}
		guards[name] = g
	}
	for _, q := range s.config.Queues {
		if q.Push == nil && guards[q.Name] == nil && s.config.Listen == "" {
			s.log.Warn("no app can get this queue's messages; set push, listen, or pull and http", zap.String("queue", q.Name))
		}
	}
	d := pull.Open(guards, func(name string) bool {
		entry, _ := s.config.Covering(name)
		return entry.Policy.KeepsOrder()
	})
	s.api.Handle("/", d)
	s.doors = append(s.doors, d)
	return nil
}
