# All of a stack but its broker. Run it through rabbitmq/compose.yaml or nats/compose.yaml.
services:
  # It only holds the network that the app and antidote share, as in a Kubernetes
  # pod. If either of them held it, a restart of that one would cut off the other.
  pod:
    image: ${PAUSE_IMAGE:-busybox:1}
    command: [sleep, "2147483647"]
    stop_signal: SIGKILL

  antidote:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      args: [GO_IMAGE]
    network_mode: service:pod
    environment:
      ANTIDOTE_BROKER: ${SAMPLE_BROKER_URL}
      ANTIDOTE_LISTEN: 127.0.0.1:5673
      ANTIDOTE_LOG_FORMAT: text
      # Short, for watching. The default is three cycles: 10s, 1m and 10m.
      ANTIDOTE_MAX_RETRY_CYCLES: 2
      ANTIDOTE_RETRY_CYCLE_DELAY: 2s
    # With --ready, the services below wait for the broker too.
    healthcheck: {test: [CMD, antidote, health, --ready], interval: 2s, start_period: 3m}
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 35s

  app:
    build: &sample
      context: ../..
      dockerfile: deploy/compose/sample/Dockerfile
      args: [GO_IMAGE]
    entrypoint: [app]
    network_mode: service:pod
    environment:
      BROKER_URL: ${SAMPLE_LISTENER_URL} # the app's only change: it connects to antidote
    depends_on:
      antidote: {condition: service_healthy}
    restart: unless-stopped

  producer:
    build: *sample
    entrypoint: [producer]
    command: [good, good, flaky, good, broken, good, malformed, good, good]
    environment:
      BROKER_URL: ${SAMPLE_BROKER_URL}
    depends_on:
      antidote: {condition: service_healthy}
