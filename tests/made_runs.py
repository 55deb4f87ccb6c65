"""Small runs made to order, for rules that a recorded run does not reach."""

from debugtool.model import Failure, Frame, Frames, Host, Process, PythonException, Run, Thread, Throw, Verdict, Wait

LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
LIBSTDCXX = "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"
PYTHON = "/usr/bin/python3.11"


def py(function, line=1, file="/srv/job.py", **fields):
    return Frame("python", function, file, line, None, **{"user": file.startswith("/srv/"), **fields})


def native(function, library="/srv/ext.so", file=None, line=None, **fields):
    return Frame("native", function, file, line, library, **fields)


def thread(*frames, tid=100, name="MainThread", merge="exact", **fields):
    return Thread(tid, name, merge, Frames(frames), **fields)


def rank(number, *frames, host="node7", wait=None, motion=None, **fields):
    threads = [thread(*frames, tid=100 + number, wait=wait, motion=motion)] if frames else []
    return Process(host, 100 + number, number, "rank", threads, **fields)


def waiting_rank(number, call="all_reduce", line=31, **fields):
    frames = [
        native("pthread_cond_wait", LIBC),
        native("c10d::Work::wait(long)", "/opt/torch/libtorch_cpu.so"),
        native("pybind11::cpp_function::dispatcher(_object*)", "/opt/torch/libtorch_python.so"),
        native("_PyObject_MakeTpCall", PYTHON),
        py(call, 2000, "/opt/torch/distributed_c10d.py"),
        py("step", line, source=f"dist.{call}(grads)"),
        py("<module>", 40, source="step()"),
    ]
    return rank(number, *frames, wait=Wait("collective", call), **fields)


def raised(message, type="KeyError", frames=None, throw=None):
    frames = Frames([py("load", 3), py("<module>", 9)] if frames is None else frames)
    return Failure("exception", 5.0, exceptions=[PythonException(type, message, frames, throw=throw)])


def thrown_on_worker():
    thrown = thread(
        native("__cxa_throw", LIBSTDCXX),
        native("std::__throw_out_of_range(char const*)", LIBSTDCXX),
        native("std::map<int, int>::at(int const&) const", file="/usr/include/c++/12/bits/stl_map.h", line=564),
        native("opq::wire_code_for(int)", file="/srv/opqueue.cpp", line=10, user=True, arguments=(("op", "3"),)),
        native("start_thread", LIBC),
        tid=150,
        name="progress",
    )
    callers = [py("reduce_gradients", 10, source="return ticket.wait()"), py("<module>", 15)]
    rethrown = thread(
        native("std::rethrow_exception(std::exception_ptr)", LIBSTDCXX),
        native("opq::Ticket::wait()", file="/srv/opqueue.cpp", line=22, user=True),
        native("pybind11::cpp_function::initialize<int>(int)::{lambda()#1}::operator()() const"),
        native("pybind11::cpp_function::dispatcher(_object*)"),
        native("_PyObject_MakeTpCall", PYTHON),
        *callers,
    )
    return raised("map::at", "IndexError", callers, Throw("std::out_of_range", "map::at", thrown, rethrown))


def run_of(*processes, kind="exception", summary="something failed", culprits=None, hosts=(), **fields):
    blamed = [process for process in processes if process.failure] if culprits is None else culprits
    ranks = [process.rank for process in blamed if process.rank is not None]
    verdict = Verdict(kind, ranks, "certain", summary, [process.key for process in blamed])
    hosts = list(hosts) or [Host("node7", "alice", "/home/alice")]
    return Run(verdict=verdict, trigger="failure", started=0.0, hosts=hosts, processes=list(processes), **fields)
