name: antidote-nats

include:
  - {path: ../pod.yaml, env_file: urls.env}

services:
  broker:
    image: ${NATS_IMAGE:-nats:2}
    command: [--jetstream, --store_dir, /data]
    volumes: ["data:/data"]
    attach: false # see its log with: docker compose logs broker

volumes:
  data:
