"""The layers between Python and native code, and the logging libraries through which native code fails."""

from debugtool.frameworks.facts import Framework

FRAMEWORK = Framework(
    native_glue=(
        ("pybind11", r"pybind11::|pybind11_"),
        ("nanobind", r"nanobind::"),
        ("Cython", r"__Pyx_"),
        ("ffi", r"ffi_(?:call|closure)|(?:_ctypes_callproc|_call_function_pointer|PyCFuncPtr_call)$"),
    ),
    messengers=(r"(?:google|absl::\w+)::(?:LogMessage|Fail)", r"boost::throw_exception"),
)
