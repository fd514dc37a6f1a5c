// What the oneDNN backend keeps between calls: its engine, compiled primitives and buffers.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <unordered_map>
#include <vector>

#include "attnkit/view.h"
#include "core/errors.h"
#include "core/index.h"

namespace attnkit::onednn {

// Everything that a compiled object depends on.
using Key = std::vector<Index>;
void add_layout(Key& key, const View& view);

// Starts afresh when full. Refilling is cheap, since oneDNN keeps recent code in a cache of its
// own.
template <class Value>
class BoundedCache {
 public:
  template <class Make>
  Value find(const Key& key, const Make& make) {
    if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
    if (entries_.size() == kCapacity) entries_.clear();
    return entries_.emplace(key, make()).first->second;
  }

 private:
  static constexpr std::size_t kCapacity = 256;
  std::map<Key, Value> entries_;
};

struct Primitive {
  template <class Descriptor>
  explicit Primitive(const Descriptor& made)
      : descriptor(made), code(made.get()), scratchpad(made.scratchpad_desc()) {}

  dnnl::primitive_desc descriptor;
  dnnl::primitive code;
  dnnl::memory::desc scratchpad;
};

using Arguments = std::unordered_map<int, dnnl::memory>;

// Strict f32 arithmetic, and scratch from the caller, so that any thread can run the primitive.
dnnl::primitive_attr primitive_attributes();

// False if oneDNN refused, or fell back to its scalar reference code.
bool is_optimized(const dnnl::primitive_desc& descriptor);

class Runtime {
 public:
  explicit Runtime(int threads);

  // Runs `body` alone and on this backend's thread count. All else here is for use inside it.
  template <class Body>
  void call(const Body& body) {
    const std::scoped_lock turn(mutex_);
    const ThreadCount thread_count(threads_);
    try {
      body();
    } catch (const dnnl::error& error) {
      fail(
          error.status == dnnl_out_of_memory ? ErrorCode::out_of_resources : ErrorCode::unsupported,
          "oneDNN ", error.what());
    }
  }

  int threads() const { return threads_; }
  // The type in which oneDNN takes these operands: theirs if it has code for it, or else f32.
  DType operand_type(DType first, DType second) const;

  dnnl::memory memory_of(const View& view) const;
  void execute(const Primitive& primitive, Arguments arguments);

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  BoundedCache<Primitive> matmuls;
  BoundedCache<Primitive> softmaxes;
  BoundedCache<dnnl::graph::compiled_partition> graphs;

 private:
  friend class Scratch;

  // Sets the calling thread's OpenMP thread count, and puts the old one back.
  class ThreadCount {
   public:
    explicit ThreadCount(int threads);
    ThreadCount(const ThreadCount&) = delete;
    ThreadCount& operator=(const ThreadCount&) = delete;
    ~ThreadCount();

   private:
    int previous_;
  };

  int threads_;
  std::vector<DType> native_types_;
  std::mutex mutex_;
  std::vector<dnnl::memory> buffers_;
  std::size_t buffers_in_use_ = 0;
};

// Temporary tensors, which last until this object goes. Only the innermost Scratch may be asked.
class Scratch {
 public:
  explicit Scratch(Runtime& runtime) : runtime_(runtime), first_(runtime.buffers_in_use_) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { runtime_.buffers_in_use_ = first_; }

  void* bytes(Index count);
  // Row-major, and not initialised.
  MutableView tensor(DType type, const Dims& shape);
  MutableView copy_of(const View& view, DType type);
  // `view` itself if oneDNN can read it as `type`, or else a copy.
  View readable(const View& view, DType type);

 private:
  Runtime& runtime_;
  std::size_t first_;
};

}  // namespace attnkit::onednn
