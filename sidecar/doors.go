package sidecar

import "github.com/antidote-mq/antidote/sidecar/internal/push"

// openDoor is a door that apps can use. Close is called after the drain: it
// breaks off what is still in flight, and detaches from the guards. A door
// that has a Drain method is also told when the drain starts.
type openDoor interface{ Close() }

// openDoors opens every door that the configuration asks for. A door gets its
// guards from the set, now or as its apps name queues.
func (s *sidecar) openDoors() error {
	if err := s.openPull(); err != nil {
		return err
	}
	if s.listener != nil {
		s.listener.Serve()
	}
	breaks := new(push.Breaks)
	for _, q := range s.config.Queues {
		if q.Push == nil {
			continue
		}
		g, err := s.guards.Get(q.Name)
		if err != nil {
			return err
		}
		d, err := push.Open(q.Name, *q.Push, g, breaks, s.log)
		if err != nil {
			return err
		}
		s.doors = append(s.doors, d)
	}
	return nil
}
