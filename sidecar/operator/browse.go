package operator

import (
	"context"
	"errors"
	"fmt"

	"github.com/antidote-mq/antidote/internal/broker"
)

var (
	// ErrUndecodable says that some messages were passed over, and all others dealt with.
	ErrUndecodable = errors.New("could not be read")
	// ErrNotFound says that an id names no message.
	ErrNotFound = errors.New("not found")
	// Enough is what a visit returns to end a walk through messages with no error.
	Enough = errors.New("enough") //nolint:revive,staticcheck // a signal, like fs.SkipAll
)

// Stage is a part of a long action.
type Stage string

// The stages.
const (
	Reading   Stage = "reading"
	Redriving Stage = "redriving"
	Deleting  Stage = "deleting"
	// Finishing is long on RabbitMQ, where the letters that stay are put back in order.
	Finishing Stage = "finishing"
)

// Progress is how far a stage has come. Total is zero if it is not known.
type Progress struct {
	Stage Stage `json:"stage"`
	Done  int   `json:"done"`
	Total int   `json:"total"`
}

func (o Operator) report(stage Stage, done, total int) {
	if o.Progress != nil {
		o.Progress(Progress{stage, done, total})
	}
}

// List visits the dead letters that f picks, oldest first, and removes and
// reorders none. Those that it cannot decode stop no others, and make it return
// [ErrUndecodable] at the end.
//
// On RabbitMQ other readers wait until it returns, which can be long after the
// last visit. So show a page from visit, and never wait for a person there.
func (o Operator) List(ctx context.Context, name string, f Filter, visit func(DeadLetter) error) error {
	return o.eachDecoded(ctx, name, f, func(d *broker.DeadLetter) error { return visit(exported(*d)) })
}

func (o Operator) eachDecoded(ctx context.Context, name string, f Filter, visit func(*broker.DeadLetter) error) error {
	p, err := newPicker(f)
	if err != nil {
		return err
	}
	q, err := o.find(ctx, name)
	if err != nil {
		return err
	}
	var skipped undecodable
	err = o.walk(ctx, q, p, func(d *broker.DeadLetter) error {
		if d.Err != nil {
			skipped.add(fmt.Errorf("%q: %w", d.ID, d.Err))
			return nil //nolint:nilerr // It is reported after the rest.
		}
		return visit(d)
	})
	if missing := p.missing(); err == nil && len(missing) > 0 {
		return noSuchLetter(name, missing[0])
	}
	if errors.Is(err, Enough) || err == nil {
		return skipped.err("dead letters")
	}
	return err
}

func noSuchLetter(queue, id string) error {
	return fmt.Errorf("%q was %w among the dead letters of %s; it may have been redriven or deleted", id, ErrNotFound, queue)
}

// walk visits what p picks, and returns visit's error as it is.
func (o Operator) walk(ctx context.Context, q queue, p *picker, visit func(*broker.DeadLetter) error) error {
	read, total := 0, 0
	if o.Progress != nil {
		// The count is only for show, and the scan will meet any trouble itself.
		counts, _ := q.Counts(ctx)
		total = counts.Dead
	}
	o.report(Reading, 0, total)
	complete := errors.New("no later letter is picked")
	err := q.DeadLetters(ctx, func(d broker.DeadLetter) (err error) {
		read++
		o.report(Reading, read, max(read, total))
		if p.picks(&d) {
			err = visit(&d)
		}
		if err == nil && p.done() {
			err = complete
		}
		if err != nil {
			o.report(Finishing, 0, 0)
		}
		return err
	})
	if errors.Is(err, complete) {
		return nil
	}
	return err
}

// undecodable counts messages that were passed over.
type undecodable struct {
	count int
	first error
}

func (u *undecodable) add(err error) {
	if u.count++; u.first == nil {
		u.first = err
	}
}

func (u *undecodable) err(what string) error {
	if u.count == 0 {
		return nil
	}
	return fmt.Errorf("%d of the %s %w, and stay on the broker; the first is %w", u.count, what, ErrUndecodable, u.first)
}
