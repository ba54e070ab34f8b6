name: antidote-rabbitmq

include:
  - {path: ../pod.yaml, env_file: urls.env}

services:
  broker:
    image: ${RABBITMQ_IMAGE:-rabbitmq:4}
    hostname: broker # RabbitMQ finds its data by its host's name
    environment:
      RABBITMQ_DEFAULT_USER: sample
      RABBITMQ_DEFAULT_PASS: sample
    volumes: ["data:/var/lib/rabbitmq"]
    attach: false # see its log with: docker compose logs broker

volumes:
  data:
