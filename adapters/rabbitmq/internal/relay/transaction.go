package relay

import (
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/tags"
	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
	"github.com/antidote-mq/antidote/policy"
)

// transaction is a channel's transactional state. The app's settlements stay in
// the relay until its commit, so only its publishes are ever uncommitted at the
// broker. Whenever there are none, the relay can commit settlements of its own.
type transaction struct {
	on    bool
	dirty bool // the broker holds a publish that is not committed
}

// transact takes tx.select, tx.commit or tx.rollback.
func (c *channel) transact(f wire.Frame, method wire.Method) {
	switch {
	case method == wire.TxSelect:
		// If the broker refuses, it closes the channel.
		c.toBroker(f)
		c.tx.on = true
	case !c.tx.on:
		c.toBroker(f)
	case method == wire.TxCommit:
		c.commitApp()
	default:
		c.rollBack(c.toApp)
	}
}

// commitApp puts the app's acks in the same commit as its publishes. The guards
// hear of every settlement once the broker has agreed.
func (c *channel) commitApp() {
	for i := range c.ended {
		s := &c.ended[i]
		c.passSettlement(s)
		if d := s.Value.own; d != nil && s.verdict.Outcome == policy.Success {
			d.committed = true
			c.settlements.Queue(wire.Settle{Method: wire.BasicAck, Tag: d.tag})
		}
	}
	c.commit(func(ok wire.Frame) {
		c.toApp(ok)
		c.report()
	})
}

func (c *channel) commit(then func(wire.Frame)) {
	c.session.toBroker.Build(c.appendSettlements)
	c.tx.dirty = false
	c.ask(wire.AppendMethod(nil, c.number, wire.TxCommit), wire.TxCommitOk, then)
}

// rollBack leaves the messages with the app, to be settled again, as the broker does.
func (c *channel) rollBack(then func(wire.Frame)) {
	var reopened []tags.Entry[appDelivery]
	for _, s := range c.ended {
		reopened = append(reopened, s.Entry)
	}
	c.open.Restore(reopened...)
	c.ended, c.tx.dirty = nil, false
	c.ask(wire.AppendMethod(nil, c.number, wire.TxRollback), wire.TxRollbackOk, then)
}
