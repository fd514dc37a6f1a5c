// What the comparison reaches through ctypes: the oneDNN backend and the machine's limits.
#include <cstdint>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attnkit/attnkit.h"
#include "attnkit/onednn.h"
#include "bench/machine_limits.h"

namespace attnkit::bench {

// These two are mirrored in native.py.
struct Operand {
  void* data;
  std::int64_t element_size;  // 4 for f32, 2 for bf16
  std::size_t rank;
  const std::int64_t* shape;
  const std::int64_t* strides;
};

struct Settings {
  std::int64_t threads;
  std::int64_t path;  // an OneDnnAttention
  std::int64_t heads;
  std::int64_t causal;
  std::int64_t window_left;  // negative: none
};

namespace {

using Call = std::function<void()>;

// The output comes first, then the inputs in the order of cases.py.
Call call_for(std::string_view table, const std::vector<MutableView>& views,
              const Settings& settings) {
  const Context context({.backend = onednn_backend(static_cast<OneDnnAttention>(settings.path)),
                         .threads = static_cast<int>(settings.threads)});
  const MutableView out = views[0];
  const View x = views[1];
  if (table == "softmax") return [=] { softmax(context, x, out); };
  if (table == "gemm") return [=] { gemm(context, x, views[2], out); };
  if (table == "linear") {
    return [=, linear = Linear(context, {views[2], views[3]})] { linear(x, out); };
  }
  if (table == "self_attention") {
    const SelfAttentionWeights weights{
        {views[2], views[3]}, {views[4], views[5]}, {views[6], views[7]}};
    return [=, layer = SelfAttention(context, weights, settings.heads)] { layer(x, out); };
  }
  AttentionOptions options{.causal = settings.causal != 0, .align = Align::bottom_right};
  if (settings.window_left >= 0) options.window.left = settings.window_left;
  return [=] { attention(context, x, views[2], views[3], out, options); };
}

// Returns null, or the message of what `body` threw.
template <class Body>
const char* failure_of(const Body& body) {
  static std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

extern "C" {

const char* peers_prepare(const char* table, const Operand* operands, std::size_t count,
                          const Settings* settings, Call** call) {
  return failure_of([&] {
    std::vector<MutableView> views;
    for (const Operand& operand : std::span(operands, count)) {
      views.emplace_back(operand.data, operand.element_size == 4 ? DType::f32 : DType::bf16,
                         std::span(operand.shape, operand.rank),
                         std::span(operand.strides, operand.rank));
    }
    *call = new Call(call_for(table, views, *settings));
  });
}

const char* peers_run(const Call* call) { return failure_of(*call); }
void peers_release(const Call* call) { delete call; }

double peers_fma_peak(int threads) { return measure_fma_peak(threads); }
double peers_read_bandwidth(int threads) { return measure_read_bandwidth(threads); }

const char* peers_cpu_name() {
  static const std::string name = cpu_name();
  return name.c_str();
}

}  // extern "C"
}  // namespace attnkit::bench
