"""From the messages of the hook and the recorder to events."""

import ctypes
import os
import time

from debugtool.observe.events import types
from debugtool.observe.events.channel import Message, ReplyChannel
from debugtool.target.linux.arch import registers_from_context

_LONGEST_DELAY = 30.0


def event_of(connection: ReplyChannel, message: Message) -> types.Event:
    pid, tid = connection.pid, message.get("tid", 0)
    match message["event"]:
        case "started":
            sizes = message["stdout_size"], message["stderr_size"]
            return types.Started(pid, message["python"], bool(message["sanitized"]), message["arguments"], sizes)
        case "hello":
            child = message.get("multiprocessing", False), message.get("rank"), message.get("harness", False)
            return types.Announced(pid, message["python"], message["recorder"], *child, message.get("name"))
        case "group":
            return types.Joined(pid, message["rank"], message["size"], message.get("master"))
        case "left_group":
            return types.LeftGroup(pid)
        case "site":
            return types.Threw(pid, tid=tid)
        case "blind":
            return types.LoadedOwnUnwinder(pid, message["address"])
        case "unbound":
            return types.LacksFunctions(pid, message["address"], message["names"], message["count"])
        case "signal":
            details = ctypes.c_int(message["code"]).value, message["address"], message["sender"]
            registers = registers_from_context(message["registers"])
            state = bool(message["handled"]), message.get("memory_bug", 0), message.get("errno", 0)
            return types.Signalled(pid, tid, message["number"], *details, registers, *state)
        case "passing_on":
            return types.PassingOn(pid, message["exceptions"])
        case "exception" | "thread_exception" as name:
            manner = name != "exception", message.get("handled", False), message.get("debugger")
            delay = time.monotonic() - message["clock"]
            # A process in another time namespace has another clock.
            return types.Raised(pid, tid, message["exceptions"], *manner, delay if 0 < delay < _LONGEST_DELAY else 0.0)
        case "exit":
            reason = message["exceptions"], message["frames"], message["text"], message.get("debugger")
            return types.CalledExit(pid, tid, message["status"], message["final"], *reason)
        case "finishing":
            return types.Finishing(pid)
        case "sandboxed":
            return types.Sandboxed(pid)
        case "exiting":
            registers = registers_from_context(message["registers"])
            return types.Exiting(pid, tid, message["status"], registers)
        case "sanitizer":
            return types.SanitizerReported(pid, tid, registers_from_context(message["registers"]))
        case "kill":
            return types.Killing(pid, message["target"], message["signal"], message["frames"], tid)
        case "reaped":
            return types.Ended(message["child"], os.waitstatus_to_exitcode(message["wait_status"]))
        case "runner":
            return types.RunsTests(pid, message["name"], message["segment"])
        case "test_failed":
            return types.TestFailed(pid, tid, message["exceptions"], message["text"])
        case "test_ended":
            return types.TestEnded(pid, message["outcome"])
        case "test_retried":
            return types.TestRetried(pid, message["test"])
        case "explain_test":
            return types.AskedAboutTest(pid, message["test"])
    return types.Request(pid, message, connection)
