"""For gdb: `print-stacks` prints the frames that `bt` would, of every thread, as a line of JSON."""

import json
import os
import pickle

import gdb


def frames_of(thread):
    thread.switch()
    frame, frames = gdb.newest_frame(), []
    while frame is not None:
        # These two kinds come from debug information, and have no place on the stack.
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            frames.append({"pc": frame.pc(), "function": frame.name(), "library": gdb.solib_name(frame.pc())})
        frame = frame.older()
    return frames


class PrintStacks(gdb.Command):
    def invoke(self, argument, from_tty):
        threads = sorted(gdb.selected_inferior().threads(), key=lambda thread: thread.num)
        print("\nstacks", json.dumps({thread.ptid[1]: frames_of(thread) for thread in threads}))


PrintStacks("print-stacks", gdb.COMMAND_STACK)


class RecordSteps(gdb.Command):
    """record-steps COUNT STRIDE: registers, stack bytes and frames, after every STRIDE instructions."""

    def invoke(self, argument, from_tty):
        count, stride = argument.split()
        thread, steps = gdb.selected_thread(), []
        for _ in range(int(count)):
            gdb.execute(f"stepi {stride}", to_string=True)
            frame = gdb.newest_frame()
            names = [register.name for register in frame.architecture().registers("general")]
            registers = {name: int(frame.read_register(name)) % 2**64 for name in names}
            start = int(frame.read_register("sp")) - 128
            with open(f"/proc/{thread.ptid[0]}/mem", "rb", buffering=0) as memory:
                stack = os.pread(memory.fileno(), 1 << 18, start)
            steps.append((registers, start, stack, frames_of(thread)))
        with open("steps.pickle", "wb") as file:
            pickle.dump(steps, file)


RecordSteps("record-steps", gdb.COMMAND_STACK)
