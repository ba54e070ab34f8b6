package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/antidote-mq/antidote/adapters/internal/envelope"
	"github.com/antidote-mq/antidote/internal/broker"
)

// The kinds of news that stay inside this adapter.
const (
	kindMade    broker.Kind = "made"    // one of a store's queues was made
	kindTouched broker.Kind = "touched" // a store's queues were kept from expiring
)

// news is this process's subscription to the changes of its stores. Each store has an
// exchange of its own for them, so that no login can send news of another's queue.
type news struct {
	started atomic.Bool // it stays set while the subscription is broken
	watcher atomic.Pointer[func(broker.Change)]

	mu     sync.Mutex
	inbox  string            // or "" while it is not listening
	stores map[string]*store // those that it follows, by the name of their exchange
}

// entry returns a record of the store's queue that has only a key.
func (s *store) entry(kind broker.Kind, item string) envelope.Entry {
	return envelope.Entry{Record: broker.Record{Key: broker.Key{Kind: kind, Queue: s.owner, Item: item}}}
}

// announce sends news that has only a key.
func (s *store) announce(ctx context.Context, kind broker.Kind, item string) error {
	return s.send(ctx, s.newsExchange(), s.entry(kind, item))
}

// send tells of a change in full, so that those who hear it need not read the records. It returns once the broker has
// routed the news. A confirm would wait for every inbox, and takes 7 s over one whose node cannot be reached.
func (v *vhost) send(ctx context.Context, to exchange, e envelope.Entry) error {
	body, err := envelope.SealEntry(e)
	if err != nil {
		return err
	}
	return v.publishing.do(ctx, to.declare, func(ch *channel) error {
		return wrap(ch.answerFor(ch.Publish(to.name, "", false, false, amqp.Publishing{Body: body}), 0), "publishing to exchange %q", to.name)
	})
}

func (r records) Watch(changed func(broker.Change)) {
	r.news.mu.Lock()
	r.news.watcher.Store(&changed)
	listening := r.news.inbox != ""
	r.news.mu.Unlock()
	if r.listen(); listening {
		changed(broker.Change{})
	}
}

func (v *vhost) notify(c broker.Change) {
	if watcher := v.news.watcher.Load(); watcher != nil {
		(*watcher)(c)
	}
}

// listen starts the subscription, which lasts until Close.
func (v *vhost) listen() {
	if !v.news.started.Swap(true) {
		v.keepListening("to other replicas", func() error {
			defer v.setInbox("")
			return v.subscribe(v.ctx, v.format1Changes(), anyKey, v.beginListening, func(d amqp.Delivery) error { v.handleNews(d); return nil })
		})
	}
}

// setInbox returns the stores, none of which is followed until it is bound to the new inbox.
func (v *vhost) setInbox(name string) (stores []*store) {
	v.news.mu.Lock()
	defer v.news.mu.Unlock()
	v.news.inbox = name
	for _, s := range v.news.stores {
		s.setFollowing(false)
		stores = append(stores, s)
	}
	return stores
}

func (v *vhost) beginListening(inbox string) error {
	for _, s := range v.setInbox(inbox) {
		if err := s.bindNews(v.ctx, inbox); err != nil {
			return err
		}
	}
	v.notify(broker.Change{})
	return nil
}

// follow has this process hear the store's news from now on, or as soon as it can listen.
func (s *store) follow(ctx context.Context) error {
	s.listen()
	s.news.mu.Lock()
	if s.life.Err() != nil {
		s.news.mu.Unlock()
		return errClosed
	}
	s.news.stores[s.newsExchange().name] = s
	inbox := s.news.inbox
	s.news.mu.Unlock()
	if inbox == "" || s.isFollowing() {
		return nil
	}
	if err := s.bindNews(ctx, inbox); err != nil {
		return err
	}
	s.notify(broker.Change{Record: broker.Record{Key: broker.Key{Queue: s.owner}}})
	return nil
}

// unfollow ends the subscription to the news of a store whose life has ended.
func (s *store) unfollow(ctx context.Context) error {
	from := s.newsExchange().name
	s.news.mu.Lock()
	delete(s.news.stores, from)
	inbox := s.news.inbox
	s.news.mu.Unlock()
	s.setFollowing(false)
	if inbox == "" {
		return nil
	}
	return s.control.do(ctx, func(ch *channel) error { return ch.QueueUnbind(inbox, "", from, nil) })
}

// followIfWatching is follow for a process that only looks, as the console does. It creates nothing.
func (s *store) followIfWatching(ctx context.Context) {
	s.news.mu.Lock()
	from := s.newsExchange()
	wanted := s.news.watcher.Load() != nil && s.news.stores[from.name] == nil
	s.news.mu.Unlock()
	if !wanted {
		return
	}
	if there, _ := s.hasExchange(ctx, from); there {
		_ = s.follow(ctx) // Without news it only asks the broker more often.
	}
}

func (s *store) bindNews(ctx context.Context, inbox string) error {
	from := s.newsExchange()
	err := s.control.do(ctx, from.declare, func(ch *channel) error { return ch.QueueBind(inbox, "", from.name, false, nil) })
	if err != nil {
		return fmt.Errorf("listening to exchange %q: %w", from.name, err)
	}
	s.news.mu.Lock()
	defer s.news.mu.Unlock()
	if s.news.inbox == inbox {
		s.setFollowing(true)
	}
	return nil
}

func (s *store) isFollowing() bool { return s.following.Load() }

// setFollowing forgets what was remembered, as news may have been missed.
func (s *store) setFollowing(following bool) {
	s.invalidate()
	s.index.invalidate()
	s.stirred.reset()
	for _, r := range laneRoles {
		s.watchdog.Doubt(s.name(r))
	}
	s.following.Store(following)
}

func (v *vhost) handleNews(d amqp.Delivery) {
	c := envelope.OpenChange(rawOf(d).Body)
	if d.Exchange == v.format1Changes().name {
		v.handleFormat1News(c)
		return
	}
	v.news.mu.Lock()
	s := v.news.stores[d.Exchange]
	v.news.mu.Unlock()
	if s == nil {
		return
	}
	if c.Kind == "" {
		c.Queue = s.owner
	} else if c.Queue != s.owner && (s != v.shared || !isShared(c.Key)) {
		return
	}
	s.index.changed(c)
	switch c.Kind {
	case kindMade:
		v.watchdog.Doubt(s.name(role(c.Item)))
		if !s.knows(s.madeFlag(role(c.Item))) {
			s.invalidateAbsences()
		}
	case kindTouched:
		s.touched.reset()
	case kindWait, kindStore:
	case broker.KindStored:
		s.stirred.reset()
		v.notify(c)
	case broker.KindSwitch:
		s.invalidateAbsences()
		v.notify(c)
	default:
		v.notify(c)
	}
}
