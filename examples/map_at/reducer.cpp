// A toy communication backend: each reduction runs on a C++ thread, and its error waits in a future.
#include <pybind11/pybind11.h>

#include <future>
#include <map>

namespace reducer {
const std::map<int, const char*> kWireNames = {{4, "float32"}, {8, "float64"}};

const char* wire_name(int item_size) { return kWireNames.at(item_size); }

class Work {
 public:
  explicit Work(int item_size) : result_(std::async(std::launch::async, wire_name, item_size)) {}
  const char* wait() { return result_.get(); }

 private:
  std::future<const char*> result_;
};
}  // namespace reducer

PYBIND11_MODULE(reducer, module) {
  pybind11::class_<reducer::Work>(module, "Work").def("wait", &reducer::Work::wait);
  module.def("all_reduce", [](int item_size) { return reducer::Work(item_size); });
}
