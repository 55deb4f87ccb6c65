// Every way for native code to fail, or only to look as if it did.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>

#include <atomic>
#include <cassert>
#include <csetjmp>
#include <csignal>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <unistd.h>
#include <vector>

namespace py = pybind11;

namespace sample {
int look_up(int key) { return std::map<int, int>{{1, 10}}.at(key); }
void refuse(const std::string& why) { throw std::runtime_error(why); }

struct Opaque : std::exception {
  const char* what() const noexcept override { return getpid() ? "only what() knows" : ""; }
};
struct Literal : std::exception {
  const char* what() const noexcept override { return "a literal"; }
};
struct Member : std::exception {
  int code = 3;
  std::string text = "a member of the exception";
  const char* what() const noexcept override { return text.c_str(); }
};
void throw_fatally(bool literal) noexcept { if (literal) throw Literal(); throw Member(); }
void throw_opaque() { throw Opaque(); }

int swallow(int times) {
  int caught = 0;
  while (times--) try { look_up(2); } catch (const std::out_of_range&) { ++caught; }
  return caught;
}
void swallow_then_set_error() {
  swallow(1);
  PyErr_SetString(PyExc_ValueError, "set by hand");
  throw py::error_already_set();
}
void wrap() {
  try { refuse("the disk is on fire"); } catch (const std::exception& error) {
    throw std::invalid_argument(std::string("cannot load: ") + error.what());
  }
}

struct Task {
  std::shared_future<int> result;
  explicit Task(int key) : result(std::async(std::launch::async, [key] { return look_up(key); })) { result.wait(); }
  int collect() { return result.get(); }
};

void call_back(const std::function<void()>& callback) { callback(); }
void throw_on_bare_thread() { std::thread([] { refuse("nobody catches this"); }).join(); }
void drop_running_thread() { std::thread forgotten([] { pause(); }); }
void leave(int status) { exit(status); }

int read_at(long address) { return *reinterpret_cast<volatile int*>(address); }
int divide(int by) { return 100 / by; }
void insist(int size) { assert(size > 0); }
void free_twice() { void* volatile block = malloc(40); free(block); free(block); }
void trap() { __builtin_trap(); }
int descend(int depth) { return descend(depth + 1) + 1; }

sigjmp_buf rescue;
void survive_fault() {
  struct sigaction jump = {}, before;
  jump.sa_handler = [](int) { siglongjmp(rescue, 1); };
  sigaction(SIGSEGV, &jump, &before);
  if (!sigsetjmp(rescue, 1)) read_at(0);
  sigaction(SIGSEGV, &before, nullptr);
}
void exit_on_fault() { signal(SIGSEGV, [](int) { _exit(255); }); }

struct Farewell {
  bool armed = false;
  ~Farewell() { if (armed) read_at(16); }
} farewell;

void notify(const std::function<void()>& callback) { callback(); }
void join_holding_gil(const std::function<void()>& callback) { std::thread([&] { notify(callback); }).join(); }

std::mutex first, second;
std::atomic<int> holding;
void take_both(std::mutex& one, std::mutex& other) {
  std::lock_guard<std::mutex> held(one);
  for (++holding; holding < 2;) std::this_thread::yield();
  std::lock_guard<std::mutex> never(other);
}
void cross_locks() {
  std::thread([] { take_both(second, first); }).detach();
  take_both(first, second);
}
}  // namespace sample

PYBIND11_MODULE(native, m) {
  using namespace sample;
  using unlocked = py::call_guard<py::gil_scoped_release>;
  m.def("look_up", look_up).def("refuse", refuse).def("throw_opaque", throw_opaque).def("swallow", swallow);
  m.def("swallow_then_set_error", swallow_then_set_error).def("wrap", wrap).def("call_back", call_back);
  m.def("throw_on_bare_thread", throw_on_bare_thread).def("drop_running_thread", drop_running_thread);
  m.def("leave", leave).def("read_at", read_at).def("divide", divide).def("trap", trap).def("descend", descend);
  m.def("throw_fatally", throw_fatally).def("survive_fault", survive_fault).def("exit_on_fault", exit_on_fault);
  m.def("insist", insist).def("free_twice", free_twice);
  m.def("crash_at_exit", [] { farewell.armed = true; });
  m.def("join_holding_gil", join_holding_gil).def("cross_locks", cross_locks, unlocked());
  py::class_<Task>(m, "Task").def(py::init<int>()).def("collect", &Task::collect, unlocked());
}
