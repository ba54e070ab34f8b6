broker:
  url: amqp://rabbitmq:5672/
  username: antidote
  password_file: /etc/antidote/secrets/password
listen: 127.0.0.1:5673
queues:
  - name: orders
