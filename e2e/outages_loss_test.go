package e2e

import (
	"net"
	"testing"
	"time"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// Losses are slow, so these outages have few messages and few attempts.
const (
	lossMessages = 6
	lossCycles   = 2
	// killerLosses is the most that a killer gets: three to become a suspect, and one in each cycle.
	killerLosses = 3 + lossCycles + 1
)

// setLossSchedule leaves time for five messages to crash the app, one after the other.
func setLossSchedule(r *rig.Rig) {
	setShortSchedule(r)
	setCycles(r, lossCycles)
	r.Set("--receive-retry-count=1", "--retry-cycle-delay=300ms,2700ms")
}

// awaitKillersLosses waits until there have been as many bad ends as would make every message a dead letter.
func awaitKillersLosses(t *testing.T, pod *rig.Pod) {
	t.Helper()
	for n := range killerLosses {
		testbroker.Eventually(t, "another round of losses, or a dead letter", func() bool {
			return sumOf(pod, "antidote_attempts_total", "outcome=loss", "outcome=failure") >= (n+1)*lossMessages || hasGivenUp(pod)
		})
	}
}

// sumOf adds up the series that have one of the labels. One that is not there yet is zero.
func sumOf(pod *rig.Pod, name string, labels ...string) (sum int) {
	for _, label := range labels {
		value, _ := pod.Metric(name, label)
		sum += int(value)
	}
	return sum
}

func TestOutageOfAnAppThatDiesOnEverything(t *testing.T) {
	someRows("amqp/quorum", "push/jetstream").Run(t, func(t *testing.T, r *rig.Rig) {
		setLossSchedule(r)
		app := &outage{sick: always(rig.Reply{Outcome: rig.Crash})}
		orders := publish(t, r, "order", lossMessages)
		pod := startMortal(r, app.handle, false)
		awaitKillersLosses(t, pod)
		pod.AwaitState("paused")
		app.end(t)
		expectAllSucceed(t, r, orders)
	})
}

func TestOutageOfAProxyThatAcceptsAndCloses(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		setLossSchedule(r)
		orders := publish(t, r, "order", lossMessages)
		pod := r.NewPod()
		proxy, err := net.Listen("tcp", pod.Wiring.Addr)
		must(t, err)
		defer proxy.Close()
		go func() {
			for conn, err := proxy.Accept(); err == nil; conn, err = proxy.Accept() {
				_ = conn.Close()
			}
		}()
		pod.StartSidecar()
		awaitKillersLosses(t, pod)
		pod.AwaitState("paused")
		must(t, proxy.Close())
		pod.StartApp(rig.Healthy)
		expectAllSucceed(t, r, orders)
	})
}

// On the NATS listener the calls outlast the ack wait, and on the pull door their lease.
func TestOutageOfCallsThatFailTooLate(t *testing.T) {
	rows := someRows("nats/jetstream", "pull/classic", "pull/jetstream")
	rows.Where(func(row rig.Row) bool { return row.Door == rig.NATS || row.Door == rig.Pull }).Run(t, func(t *testing.T, r *rig.Rig) {
		setLossSchedule(r)
		app := &outage{sick: func(rig.Message) rig.Reply {
			time.Sleep(testbroker.AckWait * 12 / 10)
			return rig.Fail
		}}
		orders := publish(t, r, "order", lossMessages)
		pod := r.NewPod()
		pod.Wiring.Silent = true
		pod.StartApp(app.handle)
		pod.StartSidecar()
		awaitKillersLosses(t, pod)
		pod.AwaitState("paused")
		app.end(t)
		expectAllSucceed(t, r, orders)
	})
}
