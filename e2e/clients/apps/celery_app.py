"""An ordinary Celery worker. With the argument "send" it sends its tasks instead."""
import os
import sys

from celery import Celery
from celery.exceptions import Reject

app = Celery("orders", broker=os.environ["BROKER_URL"])
app.conf.update(task_acks_late=True, task_default_queue=os.environ["QUEUE"], worker_redirect_stdouts=False)


@app.task(bind=True, name="handle")
def handle(self, name):
    print(name, self.request.get("Antidote-Attempt", 1), flush=True)
    if name.startswith("bad"):
        raise Reject("try again", requeue=True)
    if name == "poison":
        raise Reject("hopeless", requeue=False)


if sys.argv[1:] == ["send"]:
    # More are held for later than the worker's prefetch, which it must raise.
    for _ in range(6):
        handle.apply_async(["held"], countdown=3600)
    handle.apply_async(["later"], countdown=3)
    handle.apply_async(["bad-later"], countdown=3)
    for name in ["bad", "poison", "good"]:
        handle.delay(name)
else:
    app.worker_main(["worker", "--pool=solo", "--concurrency=1", "--loglevel=error"])
