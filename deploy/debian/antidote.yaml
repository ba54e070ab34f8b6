# Every key is in /usr/share/doc/antidote/configuration.md. After a change:
#   sudo antidote check --config /etc/antidote/antidote.yaml && sudo systemctl restart antidote
broker:
  url: amqp://guest:guest@localhost:5672/

# Point the app's client here. With no list of queues, all that it consumes are guarded.
listen: 127.0.0.1:5673
