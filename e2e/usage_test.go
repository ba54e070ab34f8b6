package e2e

import (
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/e2e/internal/rig"
	"github.com/antidote-mq/antidote/internal/testbroker"
)

func TestBadUsageOrConfigurationExitsWithTheCause(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	// Nothing listens here, should a case be accepted after all.
	nobody := testbroker.FreeAddr(t)
	broker := "amqp://user:" + password + "@" + nobody + "/"
	valid := "run --http=off --broker=" + broker + " --queue=orders --push=http://" + nobody + " "
	for name, c := range map[string]struct {
		args, variable, file string
		says                 []string
	}{
		"unknown key":       {args: valid, file: "policy:\n  preset: msmq\n  max_retry_cycle: 3\n", says: []string{"antidote.yaml:3", "max_retry_cycles"}},
		"no unit":           {args: valid, file: "\npolicy: {retry_cycle_delay: 30}\n", says: []string{"antidote.yaml:2", "retry_cycle_delay", "30s"}},
		"not YAML":          {args: valid, file: "policy:\n\tpreset: msmq\n", says: []string{"antidote.yaml", "2"}},
		"missing file":      {args: valid + "--config=no-such.yaml", says: []string{"no-such.yaml"}},
		"bad choice":        {args: valid + "--queue-disable-mode=stop", says: []string{"--queue-disable-mode", "pause"}},
		"bad variable":      {args: valid, variable: "ANTIDOTE_MAX_RETRY_CYCLES=many", says: []string{"ANTIDOTE_MAX_RETRY_CYCLES"}},
		"mistyped variable": {args: valid, variable: "ANTIDOTE_MAX_RETRY_CYLCES=1", says: []string{"ANTIDOTE_MAX_RETRY_CYCLES"}},
		"unknown flag":      {args: valid + "--retries=3", says: []string{"--retries"}},
		"one dash":          {args: "run -broker=" + broker, says: []string{"two dashes"}},
		"unknown scheme":    {args: "status --broker=kafka://user:" + password + "@" + nobody, says: []string{"--broker", "amqp"}},
		"no broker":         {args: "status", says: []string{"--broker"}},
		"no stream":         {args: "run --http=off --broker=nats://" + nobody + " --queue=orders", says: []string{"STREAM.consumer"}},
		"unknown command":   {args: "stauts", says: []string{"status"}},
		"no queue named":    {args: "enable --broker=" + broker, says: []string{"QUEUE"}},
		"neither on or off": {args: "poison-handling orders maybe --broker=" + broker, says: []string{"off"}},
	} {
		t.Run(name, func(t *testing.T) {
			command := rig.Command{Args: strings.Fields(c.args), Env: strings.Fields(c.variable)}
			if c.file != "" {
				command.Args = append(command.Args, "--config", rig.WriteFile(t, "antidote.yaml", c.file))
			}
			result := command.Run(t)
			expect(t, "the exit code", result.Code, 2)
			expect(t, "stdout", result.Stdout, "")
			expectText(t, "stderr", result.Stderr, c.says...)
			if strings.Contains(result.Stderr, password) {
				t.Errorf("stderr holds the password: %s", result.Stderr)
			}
		})
	}
}

func TestCommandsFailOnAnUnknownQueueOrAnAbsentBroker(t *testing.T) {
	rig.EveryBroker.Run(t, func(t *testing.T, r *rig.Rig) {
		expectFailures := func(queue, says string) {
			for _, args := range [][]string{
				{"status", queue},
				{"disable", queue, "--reason=test"},
				{"enable", queue},
				{"poison-handling", queue, "off"},
				{"dlq", "export", queue},
			} {
				result := r.Try(args...)
				expect(t, "the exit code of "+args[0], result.Code, 1)
				expectText(t, "the error of "+args[0], result.Stderr, says)
			}
		}
		expectFailures(r.Queue.Name+"x", r.Queue.Name+"x")
		proxy := r.ViaProxy()
		proxy.Close()
		expectFailures(r.Queue.Name, proxy.Addr)
	})
}

func TestRunRefusesAConsumerThatCannotBeGuarded(t *testing.T) {
	t.Parallel()
	queue := testbroker.NewQueue(t, testbroker.JetStream)
	queue.Delete(t)
	_, err := queue.JetStream(t).CreateConsumer(t.Context(), queue.Stream,
		jetstream.ConsumerConfig{Durable: queue.Consumer, AckPolicy: jetstream.AckAllPolicy})
	must(t, err)
	pod := rig.New(t, rig.Push, queue).NewPod()
	pod.StartSidecar()
	result := pod.Sidecar.Wait()
	expect(t, "the exit code", result.Code, 2)
	expectText(t, "stderr", result.Stderr, queue.Name, "explicit acks")
}

func TestRunFailsOnAnAddressInUse(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	result := rig.New(t, rig.Push, testbroker.NewQueue(t, testbroker.JetStream)).Try("run", "--http", taken.Addr().String())
	expect(t, "the exit code", result.Code, 1)
	expectText(t, "stderr", result.Stderr, taken.Addr().String(), "--http")
}
