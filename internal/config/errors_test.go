package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestErrorsSayWhereAndWhatWouldBeRight(t *testing.T) {
	bomb := "x-0: &a0 {prefix: a}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for in, want := range map[input]string{
		{file: "policy:\n  max_retry_cycle: 1"}:                        "a.yaml:2: policy.max_retry_cycle: unknown key; did you mean max_retry_cycles?",
		{file: "\nmax_retry_cycles: 1"}:                                "a.yaml:2: max_retry_cycles: unknown key; it belongs under policy",
		{file: "log:\n  colour: red"}:                                  "a.yaml:2: log.colour: unknown key; want level or format",
		{file: "log.level: info"}:                                      "a.yaml:1: log.level: unknown key; write each part",
		{file: "# wait\ndrain_timeout: 25"}:                            "a.yaml:2: drain_timeout: want a duration with a unit",
		{file: "storage:\n  dead_letter_ttl: 6M"}:                      "a.yaml:2: storage.dead_letter_ttl: want a duration with a unit",
		{file: "policy:\n  retry_cycle_delay: [1s, 5]"}:                "a.yaml:2: policy.retry_cycle_delay: item 2: want a duration",
		{file: "policy:\n  retry_cycle_delay: []"}:                     "a.yaml:2: policy.retry_cycle_delay: want from 1 to 100",
		{file: "policy:\n  preset: sql"}:                               `a.yaml:2: policy.preset: want default, msmq or service-broker, not "sql"`,
		{file: "http: off\nhttp: off"}:                                 "a.yaml:2: http: already set on line 1",
		{file: "http: 7470"}:                                           "a.yaml:1: http: want off, or host:port",
		{file: "metrics: 127.0.0.1:7470"}:                              "a.yaml:1: metrics: http has this address",
		{file: "queues:\n- name: a\n- name: a"}:                        `a.yaml:3: queues[1].name: "a" is also listed at`,
		{file: "queues:\n- push: http://app/"}:                         "a.yaml:2: queues[0]: want a name",
		{file: "queues:\n- name: a\n  push: {timeout: 1s}"}:            "a.yaml:3: queues[0].push.timeout: needs the app's URL",
		{file: "queues:\n- name: a\n  policy: {max_retry_cycles: -1}"}: "a.yaml:3: queues[0].policy.max_retry_cycles: want a whole number from 0",
		{file: "queues: orders"}:                                       "a.yaml:1: queues: want a list",
		{file: "broker:\n  url: ${UNSET}"}:                             "a.yaml:2: broker.url: the variable UNSET is unset",
		{file: "broker:\n  url: [amqp://a, nats://b]"}:                 "a.yaml:2: broker.url: item 2 is nats://",
		{file: "broker:\n  url: [amqp://a/x, amqp://b/y]"}:             "a.yaml:2: broker.url: item 2 names another vhost",
		{file: "broker:\n  tls: {cert_file: a}"}:                       "a.yaml:2: broker.tls.cert_file: set broker.tls.key_file too",
		{file: "broker:\n\turl: amqp://a"}:                             "a.yaml:2: this line is indented with a tab",
		{file: "\nbroker: {url: ${URL}}"}:                              "a.yaml:2: put quotes around a value that has ${NAME}",
		{file: "broker:\n  url: amqp://${A}:${B}@c\n  prefix: a: b"}:   "a.yaml:3: not valid YAML",
		{file: "broker:\n  prefix:\u00a0a\n  username: b"}:             "a.yaml:2: this line has a no-break space",
		{file: "```yaml\nhttp: off\n```"}:                              "a.yaml:1: this line is a Markdown fence",
		{file: "http: off\n---\nhttp: off"}:                            "a.yaml:2: a second YAML document",
		{file: bomb + "broker: *a40"}:                                  "expand to too much",
		{file: "broker: &b {<<: *b}"}:                                  "refer to themselves",
		{file: strings.Repeat("#\n", 1<<20)}:                           "at most 1 MiB",

		{variables: "ANTIDOTE_QUEUE_DISABLE_AFTER=0"}:                        "ANTIDOTE_QUEUE_DISABLE_AFTER: policy.queue_disable.after: want a whole number from 1",
		{variables: "ANTIDOTE_MAX_RETRY_CYCLE=1"}:                            "did you mean ANTIDOTE_MAX_RETRY_CYCLES?",
		{variables: "ANTIDOTE_BROKER=amqp://a ANTIDOTE_BROKER_URL=amqp://b"}: "ANTIDOTE_BROKER gives another value",

		{flags: "--drain-timeout 5"}:                 "--drain-timeout: drain_timeout: want a duration with a unit",
		{flags: "--conversation-header :topic"}:      `--conversation-header: policy.conversation_header: want a header's name, or ":subject"`,
		{flags: "--push http://app/"}:                "--push: queues[].push.url: say which queue",
		{flags: "--queue a --queue b"}:               "--queue: queues[].name: give it once",
		{flags: "--broker nats://a --queue orders"}:  "--queue: queues[].name: want STREAM.consumer",
		{flags: "--queue a --push localhost:8080/a"}: "want a URL that begins with http:// or https://",
	} {
		if _, _, err := in.load(t); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200q:\n got %v\nwant one line with: %s", in, err, want)
		}
	}
}

func TestWhatIsOverALimitIsRefused(t *testing.T) {
	for in, want := range map[input]string{
		{file: "queues:\n" + strings.Repeat("- name: a\n", 1001)}:        "at most 1000 queues",
		{flags: "--broker amqp://r --queue " + strings.Repeat("q", 256)}: "at most 255 bytes",
		{flags: "--queue a --push http://app/ --concurrency 4097"}:       "to 4096",
		{flags: "--queue a --push http://app/ --prefetch 32768"}:         "to 32767",
		{flags: "--retry-cycle-delay 1s" + strings.Repeat(",1s", 100)}:   "from 1 to 100",
		{flags: "--prefix " + strings.Repeat("p", 65)}:                   "at most 64",
	} {
		if _, _, err := in.load(t); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200q:\n got %v\nwant: %s", in, err, want)
		}
	}
}

func TestAllBadValuesAreReportedTogether(t *testing.T) {
	_, _, err := input{file: "drain_timeout: 1\nhttp: 1", variables: "ANTIDOTE_LOG_LEVEL=loud", flags: "--drain-timeout 1s"}.load(t)
	if err == nil || strings.Count(err.Error(), "\n") != 2 {
		t.Errorf("want three lines, got %v", err)
	}
}

func TestNoErrorShowsAPassword(t *testing.T) {
	const url = "amqp://ann:hunter2@rabbit/"
	inputs := []input{
		{flags: "-broker=" + url},
		{flags: "--broker:" + url},
		{flags: "--config " + url},
		{file: url},
		{file: "broker: " + url},
		{file: "broker:\n  url:" + url},
		{file: "broker:\n  " + url + ": 1"},
		{file: "broker: {url: amqp://ann:x,hunter2@rabbit/}"},
		{file: "broker:\n  password: hunter2"},
		{file: "broker:\n  password: *hunter2"},
		{flags: "--broker ann:hunter2@rabbit"},
		{flags: "--broker nats://a --queue " + url},
	}
	for _, char := range "/?#%" {
		inputs = append(inputs, input{flags: "--broker amqp://ann:hunter2" + string(char) + "hunter2@rabbit/"})
	}
	for _, k := range newDraft().keys() {
		if _, _, err := (input{flags: "--" + k.flags[0] + "=" + url}).load(t); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", k.path, err)
		}
	}
	for _, in := range inputs {
		if _, _, err := in.load(t); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", in, err)
		}
	}
}
