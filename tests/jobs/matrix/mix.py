"""Seeded mixes of Python and C++ calls: mix.py ENDING FIRST_SEED COUNT [START_METHOD].

Each mix writes the stack that Python itself sees at its innermost call to seen-SEED.json.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback

import steps


class Box:
    def __init__(self, go, now=False):
        self.go = go
        if now:
            go()

    def method(self):
        self.go()

    def __call__(self):
        self.go()

    def __getitem__(self, index):
        self.go()

    def __add__(self, other):
        self.go()

    def __enter__(self):
        self.go()

    def __exit__(self, *details):
        pass

    @property
    def value(self):
        self.go()


class Lazy(Box):
    def __getattr__(self, name):
        self.go()


def produce(go):
    yield go()


def delegate(go):
    yield from produce(go)


async def inner(go):
    go()


async def outer(go):
    await inner(go)


def plain(go):
    go()


def keywords(go):
    plain(go=go)


def starred(go):
    plain(*[go])


def method(go):
    Box(go).method()


def constructor(go):
    Box(go, True)


def callable_object(go):
    Box(go)()


def subscript(go):
    Box(go)[0]


def operator(go):
    Box(go) + 1


def context(go):
    with Box(go):
        pass


def attribute(go):
    return Box(go).value


def missing_attribute(go):
    return Lazy(go).missing


def loop(go):
    for _ in produce(go):
        pass


def advance(go):
    next(delegate(go))


def coroutine(go):
    with contextlib.suppress(StopIteration):
        outer(go).send(None)


def comprehension(go):
    return [go() for _ in "x"]


def sort_key(go):
    sorted([go], key=plain)


def partial(go):
    functools.partial(plain, go)()


def evaluate(go):
    eval("go()")


def python_handler(go):
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, lambda *details: go())
        signal.raise_signal(signal.SIGUSR1)
    else:
        go()


def call_back(go):
    steps.call_back(go)


def in_handler(go):
    steps.in_handler(go)


def on_other_stack(go):
    steps.on_other_stack(go)


STEPS = [
    *(plain, keywords, starred, method, constructor, callable_object, subscript, operator, context, attribute),
    *(missing_attribute, loop, advance, coroutine, comprehension, sort_key, partial, evaluate, python_handler),
    *(in_handler, on_other_stack, *[call_back] * 6),
]


def link(step, go):
    return lambda: step(go)


def record(seed):
    calls = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe(1))]
    frames = [(getattr(code, "co_qualname", code.co_name), line) for code, line in calls]
    with open(f"seen-{seed}.json", "w") as file:
        json.dump({"tid": threading.get_native_id(), "frames": frames}, file)


def run(seed, ending, argument):
    def finish():
        return armed and (record(seed) or ending(argument))

    chance, go = random.Random(seed), finish
    for step in chance.choices(STEPS, k=12):
        go = link(step, go)
    # Code that has run often is specialized, and then makes other native calls.
    for armed in [False] * (seed % 2 * 70) + [True]:  # noqa: B007
        go()


def raise_error(seed):
    raise RuntimeError(f"mix {seed} failed")


def park_threads(seeds):
    parked, announce = os.pipe()
    for seed in seeds:
        threading.Thread(target=run, args=(seed, steps.park, announce), daemon=True).start()
        os.read(parked, 1)


def attempt(ending, seeds):
    """One chain of exceptions, with a link for each mix."""
    try:
        run(seeds[0], ending, seeds[0])
    finally:
        if seeds[1:]:
            attempt(ending, seeds[1:])


def main(ending, seeds):
    if ending in ("throw_error", "raise_error"):
        attempt(getattr(steps, ending, raise_error), seeds)
    park_threads(seeds[1:])
    run(seeds[0], getattr(steps, ending), 1)


if __name__ == "__main__":
    arguments = sys.argv[1], range(int(sys.argv[2]), int(sys.argv[2]) + int(sys.argv[3]))
    if sys.argv[4:]:
        child = multiprocessing.get_context(sys.argv[4]).Process(target=main, args=arguments)
        child.start()
        child.join()
        sys.exit(1)
    main(*arguments)
