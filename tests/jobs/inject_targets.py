"""Calls functions of every kind three times, and prints which call of each raised."""

import asyncio
import collections
import functools
import inspect
import json
import os
import sys
import threading
import time

from library import Model, exported, helper


def decorated(function):
    return lambda: function()


@decorated
def behind_a_decorator():
    pass


def outer():
    captured = 1

    def nested():
        return captured

    return nested


def generator():
    yield


async def coroutine():
    pass


def on_a_thread():
    pass


def step(size: int = 3):
    """Its own step, which calls the library's."""
    Model().step()


class Trainer(Model):
    __secret = 1

    def fit(self):
        return super().fit(), self.__secret

    @staticmethod
    @functools.lru_cache(maxsize=0)
    def cached():
        pass

    @property
    def loss(self):
        return 0


class Other:
    def fit(self):
        pass


CALLS = {
    "behind_a_decorator": behind_a_decorator,
    "outer.nested": outer(),
    "generator": lambda: list(generator()),
    "coroutine": lambda: asyncio.run(coroutine()),
    "on_a_thread": on_a_thread,
    "step": step,
    "Trainer.fit": lambda: (Other().fit(), Trainer().fit()),
    "__main__.Trainer.cached": Trainer.cached,
    "inject_targets.py:Trainer.loss": lambda: Trainer().loss,
    "helper": helper,
    "library.exported": exported,
    "library.Model.inherited": Model().inherited,
    "json.loads": lambda: json.loads("1"),
    "os.path.expandvars": lambda: os.path.expandvars(""),
    "time.process_time": lambda: time.process_time(),
}
raised = collections.defaultdict(list)


def try_three_times(name):
    for call in (1, 2, 3):
        try:
            CALLS[name]()
        except LookupError as error:
            raised[name].append([call, str(error)])


for name in CALLS:
    if name == "on_a_thread":
        thread = threading.Thread(target=try_three_times, args=(name,))
        thread.start()
        thread.join()
    else:
        try_three_times(name)
unchanged = [step.__doc__, str(inspect.signature(step)), sys.gettrace(), sys.getprofile()]
print(json.dumps({"raised": raised, "unchanged": unchanged}))
