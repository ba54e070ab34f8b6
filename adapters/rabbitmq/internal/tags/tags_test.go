package tags

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/adapters/rabbitmq/internal/wire"
)

func ack(tag uint64) wire.Settle { return wire.Settle{Method: wire.BasicAck, Tag: tag} }

func TestTheOldestAcksGoAsOneFrame(t *testing.T) {
	var j Joiner
	for tag := range uint64(6) {
		j.Unsettled.Add(tag+1, struct{}{})
	}
	reject := wire.Settle{Method: wire.BasicReject, Tag: 2}
	for _, m := range []wire.Settle{ack(6), ack(3), ack(1), reject, ack(4)} {
		j.Queue(m)
	}
	want := []wire.Settle{reject, {Method: wire.BasicAck, Tag: 4, Multiple: true}, ack(6)}
	if got := j.Take(); !slices.Equal(got, want) || j.Queued() != 0 || len(j.Unsettled) != 1 {
		t.Errorf("got %v, with %d queued and %v unsettled", got, j.Queued(), j.Unsettled)
	}
}

// unsettled is the tags that a broker waits to hear of.
type unsettled map[uint64]bool

// read applies frames as the broker does, and returns how each tag was settled.
func (u unsettled) read(t *testing.T, frames []wire.Settle) map[uint64]wire.Method {
	settled := map[uint64]wire.Method{}
	for _, m := range frames {
		if !u[m.Tag] {
			t.Fatalf("the broker would close the channel over %v", m)
		}
		for tag := range u {
			if tag == m.Tag || m.Multiple && tag < m.Tag {
				settled[tag] = m.Method
				delete(u, tag)
			}
		}
	}
	return settled
}

func TestFramesSettleExactlyWhatWasQueued(t *testing.T) {
	methods := []wire.Method{wire.BasicAck, wire.BasicAck, wire.BasicAck, wire.BasicNack, wire.BasicReject}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var j Joiner
		var last uint64
		var held []uint64
		atBroker := unsettled{}
		for range 30 {
			for range random.IntN(8) {
				last += 1 + uint64(random.IntN(2)) // a delivery that needs no ack leaves a gap
				j.Unsettled.Add(last, struct{}{})
				held, atBroker[last] = append(held, last), true
			}
			asked := map[uint64]wire.Method{}
			for range random.IntN(len(held) + 1) {
				i := random.IntN(min(len(held), 3))
				m := wire.Settle{Method: methods[random.IntN(len(methods))], Tag: held[i]}
				j.Queue(m)
				asked[m.Tag], held = m.Method, slices.Delete(held, i, i+1)
			}
			settled := atBroker.read(t, j.Take())
			if !maps.Equal(settled, asked) || len(j.Unsettled) != len(held) {
				t.Fatalf("seed %d: settled %v, want %v; %v are unsettled, want %v", seed, settled, asked, j.Unsettled, held)
			}
		}
	}
}
