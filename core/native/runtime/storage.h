// The memory that a tensor and its views share.
#pragma once

#include <memory>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/gpu.h"
#include "runtime/layout.h"

namespace wherry {

struct Storage;
inline void destroy(Storage* storage);

// A copy of part of a storage in the form that a kernel wants, such as a packed bf16 weight.
struct PreparedCopy {
  uint64_t version;
  int64_t offset;
  Kernel kernel;
  std::vector<int64_t> settings;
  uint64_t era;  // see gpu::era
  Ref<Layout> layout;
  Ref<Storage> copy;  // on the CPU, null until the same version has been asked for twice
};

struct Storage : Counted {
  gpu::Pool* pool = nullptr;  // where the memory is from, if from a GPU
  const int64_t bytes;
  char* data;            // null while released
  uint64_t version = 0;  // counts writes
  int exports = 0;       // NumPy arrays and DLPack consumers, which write unseen
  int running = 0;       // kernels that use it right now
  bool read_only = false;
  const Object owner;  // keeps foreign memory alive
  std::unique_ptr<PreparedCopy> prepared;
  Ref<Storage> original;  // set in a read-only copy that stands in for a view of it, for as long as that is unchanged
  uint64_t original_version = 0;
  Object companion;  // dies with the storage
  Storage* next_to_destroy = nullptr;

  Storage(int64_t bytes, int device)
      : pool(device ? &gpu::current_pool(device) : nullptr), bytes(bytes), data(allocate()) {}
  Storage(char* data, int64_t bytes, Object owner) : bytes(bytes), data(data), owner(std::move(owner)) {}
  ~Storage() {
    companion = {};  // before the memory can be handed out again
    if (!owner) give_back();
  }

  bool written_unseen() const { return exports || owner; }

  void stand_in_for(Storage& source) { read_only = true, original = &source, original_version = source.version; }

  // Gives the memory back while tensors, saved ones too, keep pointing here.
  void release() {
    if (owner || exports || running) fail(PyExc_RuntimeError, "release: the memory is shared or in use");
    companion = {};
    give_back();
    prepared.reset();
  }

  // Allocates released memory again. The caller restores its contents.
  void refill() {
    if (data) return;
    if (pool) pool = &gpu::current_pool(pool->device);
    data = allocate();
  }

 private:
  char* allocate() const { return pool ? gpu::allocate(*pool, bytes) : allocator::allocate(bytes); }

  void give_back() {
    if (!data) return;
    pool ? gpu::release(*pool, data, bytes) : allocator::release(data, bytes);
    data = nullptr;
  }
};

// Its owner may be an array on the memory of another storage, and so on.
inline void destroy(Storage* storage) { storage->owner ? destroy_in_turn(storage) : delete storage; }

// A tensor without its history.
struct Array {
  Ref<Storage> storage;
  Ref<Layout> layout;
  int64_t offset = 0;  // in elements

  static Array empty(Layout* layout) { return {new Storage(layout->bytes(), layout->device), layout}; }

  char* data() const {
    if (!storage->data && storage->bytes) fail(PyExc_RuntimeError, "this tensor's storage has been released");
    if (storage->original && storage->original->version != storage->original_version) {
      fail(PyExc_RuntimeError,
           "this view had to be a copy, and its source has since been modified in place; use reshape");
    }
    return layout->span ? storage->data + offset * item_size(layout->geometry.dtype) : storage->data;
  }

  Array view(Layout* target, int64_t shift) const {
    const int64_t size = item_size(target->geometry.dtype);
    const __int128 start = (static_cast<__int128>(offset) * item_size(layout->geometry.dtype)) / size + shift;
    if (target->span == 0) return {storage, target, 0};
    if (start < 0 || (start + target->span) * size > storage->bytes) {
      fail(PyExc_RuntimeError, "the view reaches outside its storage");
    }
    return {storage, target, static_cast<int64_t>(start)};
  }
};

// Held by whoever can write to a storage without an op.
class Export {
 public:
  explicit Export(Ref<Storage> storage) : storage_(std::move(storage)) {
    ++storage_->exports;
    storage_->prepared.reset();
  }
  Export(const Export&) = delete;
  ~Export() { --storage_->exports; }

 private:
  Ref<Storage> storage_;
};

}  // namespace wherry
