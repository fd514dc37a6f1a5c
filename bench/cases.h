// What the benchmark suite times, apart from where it runs.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "attnkit/context.h"
#include "attnkit/view.h"

namespace attnkit::bench {

using Index = std::int64_t;
using Call = std::function<void()>;

struct Case {
  std::string name;  // operation/shape/types[-variant]
  Index flops = 0;   // useful work alone: hidden scores do not count
  Index bytes = 0;   // each input and output once
  // Makes the data and packs the weights. The result owns them.
  std::function<Call(const Context&)> prepare;
};

inline constexpr std::array kFloatTypes = {DType::f32, DType::bf16, DType::f16};

// exp() of this is subnormal in f32, which many CPUs handle very slowly.
inline constexpr float kSubnormalLogit = -95;

inline std::string case_name(const std::string& prefix, DType type, std::string_view variant = "") {
  std::string name = prefix + "/";
  name.append(name_of(type)).append(variant.empty() ? "" : "-").append(variant);
  return name;
}

// Attention in all its forms, merge and the layer.
void add_attention_cases(std::vector<Case>& cases);
// Linear, gemm and softmax.
void add_matrix_cases(std::vector<Case>& cases);
// Runs of neighbouring shapes, whose rates should be close to one another.
void add_sweep_cases(std::vector<Case>& cases);

}  // namespace attnkit::bench
