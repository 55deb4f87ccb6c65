"""The dtype, shape and device of torch's, numpy's and JAX's arrays. Nothing asks a device, so nothing waits for one.

A symbolic tensor's shape cannot be read, nor the device of an array of an old jaxlib, such as 0.4.13.
"""

import struct
from itertools import pairwise
from typing import NamedTuple

from debugtool.lazy_regex import lazy_regex
from debugtool.target.cpython.objects import PythonObjects
from debugtool.target.tensors import DTYPES, device_name, read_tensor

_MOST_DIMENSIONS = 64
# The formats of `struct` for one element.
_FORMATS = {
    "bool": "?", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q",
    "uint64": "Q", "longlong": "q", "ulonglong": "Q", "float16": "e", "float32": "f", "float64": "d",
}  # fmt: skip

_TORCH_BASES = ("torch._C.TensorBase", "torch._C._TensorBase")
# The other classes of c10::TensorImpl, and these Python classes, compute their sizes when they are asked.
_STORES_ITS_SIZES = lazy_regex(r"N3c1010TensorImplE|N2at\d+(Sparse(Csr)?|Q)TensorImplE")
_SYMBOLIC_TENSORS = {"FakeTensor", "FunctionalTensor", "NestedTensor"}

_NUMPY_DIMENSIONS_AT, _NUMPY_SHAPE_AT, _NUMPY_DTYPE_AT, _SCALAR_TYPE_AT, _TYPE_NAME_AT = 24, 32, 56, 16, 24
_JAX_DEVICE = lazy_regex(r"(?:TFRT_)?([A-Za-z]+)Device\(id=(\d+)")
_JAX_DEVICE_WORDS = 64


class Array(NamedTuple):
    # Its class, such as `Parameter` or `ndarray`.
    kind: str
    dtype: str
    shape: tuple[int, ...]
    device: str | None
    # The number in a tensor that has no dimensions and lies in the host's memory.
    element: str | None = None


def read_array(objects: PythonObjects, address: int) -> Array | None:
    """Returns None for any other object, and for an array whose fields are not where they are expected."""
    kinds = objects.type_names(address)
    if any(base in kinds for base in _TORCH_BASES):
        return _tensor(objects, address) if _SYMBOLIC_TENSORS.isdisjoint(kinds) else None
    if "numpy.ndarray" in kinds:
        return _numpy_array(objects, address)
    if objects.type_name(address).rpartition(".")[2] == "ArrayImpl":
        return _jax_array(objects, address)
    return _jax_value(objects, objects.follow(address, "aval"), kinds[0], None) if "Tracer" in kinds else None


def read_scalar(objects: PythonObjects, address: int) -> str | None:
    """Returns the text of a numpy number or dtype, or of a torch dtype or device. None for any other object."""
    kinds, payload = objects.type_names(address), address + objects.layout.extra_header + 16
    if "numpy.generic" in kinds:
        return _number(objects, payload, _numpy_name(kinds[0]))
    if "numpy.dtype" in kinds:
        return f"dtype({_numpy_dtype(objects, address)})"
    if "torch.dtype" in kinds and (name := DTYPES.get(objects.memory.word(payload) & 0xFF)):
        return f"torch.{name}"
    if "torch.device" in kinds and (name := device_name(objects.memory.word(payload))):
        return f"device({name})"
    return None


def _number(objects: PythonObjects, address: int, dtype: str) -> str | None:
    size = struct.calcsize(form := _FORMATS.get(dtype, ""))
    data = objects.memory.read(address, size)
    if not form or len(data) != size:
        return None
    (number,) = struct.unpack(form, data)
    # More digits than the type has would only show how its numbers are rounded.
    return repr(float(f"{number:.{2 * size - 1}g}") if form in "ef" else number)


def _tensor(objects: PythonObjects, address: int) -> Array | None:
    memory = objects.memory
    # Older releases have a flag before the pointer, which says whether the tensor is borrowed.
    for tensor in (objects.field(address, 16), objects.field(address, 24)):
        # The table of virtual functions has the class's type_info before it, which has the mangled name.
        if _STORES_ITS_SIZES.fullmatch(memory.text(memory.word(memory.word(memory.word(tensor) - 8) + 8), 64)):
            break
    else:
        return None
    if (found := read_tensor(memory, tensor)) is None:
        return None
    has_element = not found.shape and found.device == "cpu"
    element = _element(objects, memory.words(tensor, 4), found.offset, found.dtype) if has_element else None
    return Array(objects.type_name(address), found.dtype, found.shape, found.device, element)


def _element(objects: PythonObjects, tensor: tuple[int, ...], offset: int, dtype: str) -> str | None:
    # A tensor and its storage both begin with reference counts, which take one word or, in older releases, two.
    first_field = 2 if tensor[2] >> 32 else 3
    data = tensor[first_field] and objects.memory.word(tensor[first_field] + 8 * first_field)
    return _number(objects, data + offset * struct.calcsize(_FORMATS.get(dtype, "")), dtype) if data else None


def _numpy_array(objects: PythonObjects, address: int) -> Array | None:
    dimensions = objects.field(address, _NUMPY_DIMENSIONS_AT) & 0xFFFFFFFF
    dtype = _numpy_dtype(objects, objects.field(address, _NUMPY_DTYPE_AT))
    if dimensions > _MOST_DIMENSIONS or not dtype:
        return None
    shape = objects.memory.words(objects.field(address, _NUMPY_SHAPE_AT), dimensions)
    return Array(objects.type_name(address).rpartition(".")[2], dtype, shape, "cpu")


def _numpy_dtype(objects: PythonObjects, dtype: int) -> str:
    if "numpy.dtype" not in objects.type_names(dtype):
        return ""
    return _numpy_name(objects.memory.text(objects.field(objects.field(dtype, _SCALAR_TYPE_AT), _TYPE_NAME_AT), 64))


def _numpy_name(scalar_type: str) -> str:
    """Returns `bool` for `numpy.bool_`."""
    return scalar_type.rpartition(".")[2].rstrip("_")


def _jax_array(objects: PythonObjects, address: int) -> Array | None:
    """Returns a JAX array's description.

    The fields of jaxlib's C++ classes move between releases, so they are found by their types.
    """
    sharding = _field_of_type(objects, address, "Sharding")
    if count := objects.integer(objects.follow(_field_of_type(objects, sharding, "Mesh"), "size")):
        device: str | None = f"{count} device{'s' * (count > 1)}"
    else:
        device = _jax_device(objects, _field_of_type(objects, sharding, "Device"))
    return _jax_value(objects, _field_of_type(objects, address, "ShapedArray"), "jax.Array", device)


def _jax_value(objects: PythonObjects, abstract_value: int, kind: str, device: str | None) -> Array | None:
    dtype = _numpy_dtype(objects, objects.follow(abstract_value, "dtype"))
    sizes = [objects.natural(size) for size in objects.elements(objects.follow(abstract_value, "shape"))]
    shape = tuple(size for size in sizes if size is not None)
    return Array(kind, dtype, shape, device) if dtype and len(shape) == len(sizes) else None


def _jax_device(objects: PythonObjects, device: int) -> str | None:
    """Returns a name such as `cuda:0`.

    The C++ device behind a Python one keeps the text of its `repr` in a std::string: a pointer and a length.
    """
    memory = objects.memory
    for native in objects.fields(device) if device else ():
        words = memory.words(native, _JAX_DEVICE_WORDS)
        for text, length in pairwise(words):
            if 0 < length < 200 and (match := _JAX_DEVICE.match(memory.text(text, length))):
                return f"{match[1].lower()}:{match[2]}"
    return None


def _field_of_type(objects: PythonObjects, address: int, name: str) -> int:
    """Returns the first field that is an instance of a class with this name, in any module."""
    for field in objects.fields(address) if address else ():
        if any(kind.rpartition(".")[2] == name for kind in objects.type_names(field)):
            return field
    return 0
