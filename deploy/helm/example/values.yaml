image: your-team/billing:1

antidote:
  image: your-team/antidote:1
  secretName: billing-nats # with the key password
  config:
    broker:
      url: nats://nats:4222
      username: antidote
      password_file: /etc/antidote/secrets/password
    queues:
      - {name: ORDERS.billing, push: "http://127.0.0.1:8080/orders"}
  statusCheck: {enabled: true}
  podMonitor: {enabled: true} # needs the Prometheus Operator
