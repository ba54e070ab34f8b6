"""An ordinary pika consumer. It stops cleanly on the message "stop"."""
import os

import pika


def handle(channel, method, properties, body):
    name = body.decode()
    print(name, (properties.headers or {}).get("Antidote-Attempt", 1), flush=True)
    if name == "bad":
        channel.basic_nack(method.delivery_tag, requeue=True)
    elif name == "busy":
        channel.basic_reject(method.delivery_tag, requeue=True)
    elif name == "poison":
        channel.basic_reject(method.delivery_tag, requeue=False)
    else:
        channel.basic_ack(method.delivery_tag)
    if name == "stop":
        channel.stop_consuming()


with pika.BlockingConnection(pika.URLParameters(os.environ["BROKER_URL"])) as connection:
    consumer = connection.channel()
    consumer.basic_qos(prefetch_count=50)
    consumer.basic_consume(os.environ["QUEUE"], handle)
    consumer.start_consuming()
