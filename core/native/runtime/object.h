// Ownership and errors. Reference counts change only under the GIL, so none is atomic.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace wherry {

// The base of what is shared but is no Python object.
struct Counted {
  int64_t references = 0;
};

template <class T>
void destroy(T* object) {
  delete object;
}

// For objects that can own each other a million deep: a list in place of recursion. It allocates nothing, since memory
// may have just run out.
template <class T>
void destroy_in_turn(T* object) {
  thread_local T** waiting = nullptr;
  if (waiting) {
    object->next_to_destroy = std::exchange(*waiting, object);
    return;
  }
  waiting = &object;
  while (object) delete std::exchange(object, object->next_to_destroy);
  waiting = nullptr;
}

template <class T>
PyObject* as_object(T* object) {
  return reinterpret_cast<PyObject*>(object);
}

// An owning pointer to a Counted or to a Python object.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(T* shared) : pointer_(shared) {
    if (!pointer_) return;
    if constexpr (std::is_base_of_v<Counted, T>) {
      ++pointer_->references;
    } else {
      Py_INCREF(as_object(pointer_));
    }
  }
  Ref(const Ref& other) : Ref(other.pointer_) {}
  Ref(Ref&& other) noexcept : pointer_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Ref() {
    if (!pointer_) return;
    if constexpr (std::is_base_of_v<Counted, T>) {
      if (--pointer_->references == 0) destroy(pointer_);
    } else {
      Py_DECREF(as_object(pointer_));
    }
  }

  static Ref adopt(T* owned) {
    Ref result;
    result.pointer_ = owned;
    return result;
  }
  T* release() { return std::exchange(pointer_, nullptr); }
  T* get() const { return pointer_; }
  T* operator->() const { return pointer_; }
  T& operator*() const { return *pointer_; }
  explicit operator bool() const { return pointer_ != nullptr; }

 private:
  T* pointer_ = nullptr;
};

using Object = Ref<PyObject>;

// Thrown once Python's error indicator is set.
struct PythonError {};

[[noreturn]] inline void fail(PyObject* type, const std::string& message) {
  PyErr_SetString(type, message.c_str());
  throw PythonError{};
}

// Takes over the result of a call into Python.
inline Object checked(PyObject* result) {
  if (!result) throw PythonError{};
  return Object::adopt(result);
}

inline int64_t checked_integer(PyObject* object) {
  const int64_t value = PyLong_AsLongLong(object);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

inline std::string type_name(PyObject* object) { return Py_TYPE(object)->tp_name; }

template <class T>
PyObject* new_reference_or_none(const Ref<T>& object) {
  return Py_NewRef(object ? as_object(object.get()) : Py_None);
}

template <class... Arguments>
Object call(const Object& function, Arguments*... arguments) {
  PyObject* const stack[] = {as_object(arguments)..., nullptr};
  return checked(PyObject_Vectorcall(function.get(), stack, sizeof...(arguments), nullptr));
}

// Runs the body of a CPython slot, turning C++ exceptions into Python's.
template <class Body>
auto guarded(Body&& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const PythonError&) {
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  if constexpr (std::is_pointer_v<decltype(body())>) {
    return nullptr;
  } else {
    return -1;
  }
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

inline PyTypeObject* create_type(const char* name, size_t size, unsigned flags, PyType_Slot* slots) {
  PyType_Spec spec{name, static_cast<int>(size), 0, static_cast<unsigned>(Py_TPFLAGS_DEFAULT | flags), slots};
  return reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release());
}

// The end of a tp_dealloc: an instance of a heap type owns its type.
inline void free_instance(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  type->tp_free(object);
  Py_DECREF(type);
}

}  // namespace wherry
