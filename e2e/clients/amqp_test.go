//go:build clients

package clients

import (
	"slices"
	"testing"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

// python is Debian's, which has Debian's libraries.
const python = "/usr/bin/python3"

var amqpRows = rig.EveryDoor.Where(func(row rig.Row) bool { return row.Door == rig.AMQP })

func TestAMQPClientsGetRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"pika":    {python, "pika_app.py"},
		"amqplib": {"node", "amqplib_app.js"},
		"java":    {"java", "-cp", "/usr/share/java/amqp-client.jar:/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-nop.jar", "JavaApp.java"},
	} {
		t.Run(name, func(t *testing.T) {
			amqpRows.Run(t, func(t *testing.T, r *rig.Rig) {
				r.Queue.Publish(t, named("bad", "good", "busy", "poison")...)
				app := startApp(t, startListener(r, fourAttempts...), r.Queue.Name, command...)
				app.awaitAttempts(map[string][]int{"bad": {1, 2, 3, 4}, "busy": {1, 2, 3, 4}, "good": {1}, "poison": {1}})
				r.AwaitCounts(rig.Counts{Dead: 3})
				expectDead(t, r, map[string]int{"exhausted": 2, "rejected": 1})
			})
		})
	}
}

func TestPikaStopsWithoutBlamingWhatItPrefetched(t *testing.T) {
	amqpRows.Run(t, func(t *testing.T, r *rig.Rig) {
		r.Queue.Publish(t, slices.Concat(named("stop"), rig.Orders("waiting", 20))...)
		pod := startListener(r, "--receive-retry-count=0", "--max-retry-cycles=0")
		startApp(t, pod, r.Queue.Name, python, "pika_app.py").awaitCleanExit()
		pod.AwaitMetric(0, "antidote_attempts_total", "outcome=failure")
		r.Finish(rig.Counts{Waiting: 20})
	})
}

// Celery 5.2 sets a shared prefetch, which quorum queues refuse.
func TestCeleryGetsRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.AMQP, testbroker.Reserve(t, testbroker.Classic))
	pod := startListener(r, fourAttempts...)
	startApp(t, pod, r.Queue.Name, python, "celery_app.py", "send").awaitCleanExit()

	worker := startApp(t, pod, r.Queue.Name, python, "celery_app.py")
	worker.awaitAttempts(map[string][]int{"bad": {1, 2, 3, 4}, "bad-later": {1, 2, 3, 4}, "later": {1}, "good": {1}, "poison": {1}})
	testbroker.Eventually(t, "three dead letters, and six tasks still held", func() bool {
		status := r.Status()
		return status.Counts == rig.Counts{Dead: 3} && status.Replicas[0].Held == 6
	})
	expectDead(t, r, map[string]int{"exhausted": 2, "rejected": 1})
}
