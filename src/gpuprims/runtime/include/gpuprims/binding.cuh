// Exports a .cu file's `run` function to Python, without torch's headers, which take most of a minute to compile.
// Arguments are converted by the types of run's parameters.
#pragma once

#include <Python.h>
#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gpuprims {

// A tensor's address, or a Python number.
struct TensorOrScalar {
  void* data;
  bool is_integer;
  int64_t integer;
  double real;

  // Integers do not pass through double, which would round them twice.
  template <class T>
  T as() const {
    return is_integer ? T(integer) : T(real);
  }
};

// As a last parameter, takes all the remaining arguments.
template <int kCapacity>
struct VarArgs {
  int count;
  TensorOrScalar items[kCapacity];
};

// What `run` returns: an error, or a number for Python, such as the size of its scratch.
struct Status {
  cudaError_t error;
  int64_t value;
  Status(cudaError_t error, int64_t value = 0) : error(error), value(value) {}
};

// A bump allocator over one buffer of temporary storage. As in CUB, `run` is first called as a query: it then takes
// its arrays and returns their size, so only the kernel knows its layout.
struct Scratch {
  static constexpr int64_t kAlignment = 256;
  PyObject* allocate;  // from a number of bytes to a tensor
  char* base;
  bool is_query;
  int64_t used;

  template <class T>
  T* take(int64_t count) {
    T* part = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(base) + used);
    used += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return part;
  }

  Status size() const { return {cudaSuccess, used}; }
};

#define GPUPRIMS_TRY(call) \
  if (cudaError_t error = (call); error != cudaSuccess) return error

namespace binding {

inline void* take_address(PyObject* integer) {
  void* address = integer ? PyLong_AsVoidPtr(integer) : nullptr;
  Py_XDECREF(integer);
  return address;
}

inline void* data_of(PyObject* tensor) {
  static PyObject* const name = PyUnicode_InternFromString("data_ptr");
  return tensor == Py_None ? nullptr : take_address(PyObject_CallMethodNoArgs(tensor, name));
}

// A type with the members `kTensors` and `addresses` takes a tuple of that many tensors.
template <class T, class = void>
constexpr bool kTakesTensors = false;
template <class T>
constexpr bool kTakesTensors<T, std::void_t<decltype(T::kTensors)>> = true;

template <class T>
void read(T& value, PyObject* const* arguments, Py_ssize_t) {
  PyObject* object = *arguments;
  if constexpr (std::is_same_v<T, cudaStream_t>) {
    value = static_cast<T>(take_address(PyObject_CallNoArgs(object)));
  } else if constexpr (std::is_pointer_v<T>) {
    value = static_cast<T>(data_of(object));
  } else if constexpr (kTakesTensors<T>) {
    for (int i = 0; i < T::kTensors && !PyErr_Occurred(); i++) {
      if (PyObject* tensor = PyTuple_GetItem(object, i)) value.addresses[i] = data_of(tensor);
    }
  } else if constexpr (std::is_integral_v<T>) {
    value = T(PyLong_AsLongLong(object));
  } else if constexpr (std::is_same_v<T, Scratch>) {
    value = Scratch{object, nullptr, true, 0};
  } else if constexpr (std::is_same_v<T, TensorOrScalar>) {
    value = TensorOrScalar{nullptr, PyLong_Check(object) != 0, 0, 0};
    if (value.is_integer) {
      value.integer = PyLong_AsLongLong(object);
    } else if (PyFloat_Check(object)) {
      value.real = PyFloat_AS_DOUBLE(object);
    } else {
      value.data = data_of(object);
    }
  } else if (PyBytes_Check(object) && PyBytes_GET_SIZE(object) == sizeof(T)) {
    std::memcpy(&value, PyBytes_AS_STRING(object), sizeof(T));
  } else {
    PyErr_Format(PyExc_TypeError, "expected a struct of %zu bytes", sizeof(T));
  }
}

template <int kCapacity>
void read(VarArgs<kCapacity>& terms, PyObject* const* arguments, Py_ssize_t remaining) {
  if (remaining > kCapacity) return PyErr_SetString(PyExc_TypeError, "too many arguments");
  terms.count = int(remaining);
  for (int i = 0; i < terms.count && !PyErr_Occurred(); i++) read(terms.items[i], arguments + i, 1);
}

template <class Result, class... Parameters>
PyObject* call(Result (*run)(Parameters...), PyObject* const* arguments, Py_ssize_t count) {
  if (count < Py_ssize_t(sizeof...(Parameters))) return PyErr_Format(PyExc_TypeError, "too few arguments");
  std::tuple<std::decay_t<Parameters>...> values;
  Py_ssize_t at = 0;
  auto read_next = [&](auto& value) {
    read(value, arguments + at, count - at);
    at++;
    return !PyErr_Occurred();
  };
  if (!std::apply([&](auto&... value) { return (read_next(value) && ...); }, values)) return nullptr;

  PyObject* buffer = nullptr;
  if constexpr ((std::is_same_v<Parameters, Scratch> || ...)) {
    Scratch& scratch = std::get<Scratch>(values);
    if (long long bytes = std::apply(run, values).value) {
      buffer = PyObject_CallFunction(scratch.allocate, "L", bytes);
      scratch.base = buffer ? static_cast<char*>(data_of(buffer)) : nullptr;
      if (PyErr_Occurred()) return Py_DecRef(buffer), nullptr;
    }
    scratch.is_query = false;
  }
  PyThreadState* thread = PyEval_SaveThread();  // a launch blocks when the GPU's queue is full
  Status status = std::apply(run, values);
  PyEval_RestoreThread(thread);
  Py_XDECREF(buffer);
  if (status.error == cudaSuccess) return PyLong_FromLongLong(status.value);
  cudaGetLastError();  // or torch would report it again
  return PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", cudaGetErrorString(status.error));
}

template <class Result, class... Parameters>
std::tuple<std::decay_t<Parameters>...> parameters_of(Result (*)(Parameters...));

// These two serve the assertions that check a struct against what Python packs.
template <class T>
constexpr bool kIsInteger = std::is_integral_v<std::decay_t<T>> || std::is_enum_v<std::decay_t<T>>;

template <auto kRun, int kPosition>
using ParameterOf = std::tuple_element_t<kPosition, decltype(parameters_of(kRun))>;

template <auto kRun>
PyObject* entry(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return call(kRun, arguments, count);
}

inline PyObject* define_module(PyMethodDef* methods) {
  static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},  // `run` already works without the GIL, and an import would turn it on
#endif
      {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "gpuprims_kernel", nullptr, 0, methods, slots};
  return PyModuleDef_Init(&module);
}

}  // namespace binding
}  // namespace gpuprims

// spec.py ends each unit with these, which export the `run` of each variant.
#define GPUPRIMS_RUN(n) {"run" #n, (PyCFunction)(void*)gpuprims::binding::entry<variant##n::run>, METH_FASTCALL}
#define GPUPRIMS_EXPORT(...)                          \
  PyMODINIT_FUNC PyInit_gpuprims_kernel() {           \
    static PyMethodDef methods[] = {__VA_ARGS__, {}}; \
    return gpuprims::binding::define_module(methods); \
  }
