// The operations of the oneDNN backend, each for use inside Runtime::call. Unless a comment says
// otherwise, they take any strides and floating-point types.
#pragma once

#include <optional>
#include <vector>

#include "attnkit/onednn.h"
#include "core/problems.h"
#include "onednn/runtime.h"

namespace attnkit::onednn {

// Constant weights in each layout that oneDNN has asked for so far.
using PackedWeights = std::vector<dnnl::memory>;

struct MatmulExtras {
  float softcap = 0;                // of the product, before out is added; 0: none
  PackedWeights* packed = nullptr;  // given if b is the same on every call
};

// b's batch axes may have size 1 in place of a stride of 0.
void matmul(Runtime& runtime, const GemmProblem& problem, const MatmulExtras& extras = {});

void softmax(Runtime& runtime, const SoftmaxProblem& problem);
// oneDNN's own answer, for row-major f32. A row that holds NaN, or only -inf, gets at least one
// NaN.
void bare_softmax(Runtime& runtime, const SoftmaxProblem& problem);

// out = softmax(scale * q·kᵀ + bias)·v, where q and out are [batch, kv_heads, group, length, dim],
// and k and v have a group axis of size 1. Not finite where a key is not, even a hidden one.
struct AttentionBlock {
  View q;
  View k;
  View v;
  MutableView out;
  float scale = 1;
  std::optional<View> bias{};  // row-major f32, with size 1 where it broadcasts
};

void graph_sdpa(Runtime& runtime, const AttentionBlock& block);

// Declines what `attention` cannot do.
void require_expressible(const AttentionProblem& problem, OneDnnAttention path);
void attention(Runtime& runtime, const AttentionProblem& problem, OneDnnAttention path);

}  // namespace attnkit::onednn
