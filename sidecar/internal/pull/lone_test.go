package pull

import (
	"sync"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/policy"
)

func TestALoneWorkersReceiveWaitsForItsLostLease(t *testing.T) {
	withRigThat(t, true, func(t *testing.T, r *rig) {
		r.publish(1, 1, 1, 1)
		settled, _ := r.receive("")
		r.post("leases/"+settled[0]+"/ack", "")
		_, took := r.receive("lease=10s")
		expect(t, "the wait after an ack", took, 0)
		leases, _ := r.receive("wait=4s")
		expect(t, "messages beside the lease", len(leases), 0)
		for _, want := range []time.Duration{6 * time.Second, 10 * time.Second} {
			leases, took = r.receive("wait=1m&lease=10s")
			expect(t, "messages", len(leases), 1)
			expect(t, "the wait", took, want)
		}
		r.expectOutcomes(policy.Success, policy.Loss, policy.Loss)
	})
}

func TestParallelWorkersAreNotHeld(t *testing.T) {
	for name, show := range map[string]func(r *rig, lease string){
		"a batch": func(r *rig, _ string) { r.receive("max=2") },
		"two receives": func(r *rig, _ string) {
			var workers sync.WaitGroup
			for range 2 {
				workers.Go(func() { r.receive("wait=1s") })
			}
			workers.Wait()
		},
		"an ack after a receive": func(r *rig, lease string) {
			r.receive("")
			r.post("leases/"+lease+"/ack", "")
		},
		"an extension during a receive": func(r *rig, lease string) {
			time.AfterFunc(time.Second, func() { r.post("leases/"+lease+"/extend", "") })
			_, took := r.receive("wait=20s")
			expect(r.t, "the wait", took, time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRigThat(t, true, func(t *testing.T, r *rig) {
				r.publish(1, 1, 1, 1, 1, 1)
				first, _ := r.receive("")
				show(r, first[0])
				for range 2 {
					leases, took := r.receive("")
					expect(t, "messages", len(leases), 1)
					expect(t, "the wait", took, 0)
				}
			})
		})
	}
}
