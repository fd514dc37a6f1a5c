// Tensors that show any access outside their elements.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "attnkit/view.h"
#include "core/index.h"

namespace attnkit::test {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr std::array kFloatTypes = {DType::f32, DType::bf16, DType::f16};

using Values = std::vector<float>;
using Indices = std::vector<Index>;

// Which end of a tensor touches an inaccessible page.
enum class Flush : std::uint8_t { start, end };

// A view that owns its memory; copies and slices share it. New elements, and all the gaps between
// and around them, hold NaN: a stray read spoils the result and a stray write can be found.
class Tensor : public MutableView {
 public:
  Tensor() = default;
  Tensor(DType type, const Dims& sizes, const Dims& steps, Flush flush);
  explicit Tensor(const Dims& sizes, DType type = DType::f32, Flush flush = Flush::end);

  // Values and positions are in row-major order, whatever the strides.
  static Tensor of(const Dims& sizes, const Values& values, DType type = DType::f32);
  Values values() const;
  Tensor assign(const Values& values) const;
  Tensor fill(float value) const;
  Tensor generate(const std::function<float(const Dims& index)>& value_at) const;

  Tensor slice(int axis, Index begin, Index end) const;
  Tensor select(int axis, Index index) const;  // drops the axis
  Tensor with_batch_axis() const;
  Tensor swapped(int first = -2, int second = -1) const;

  Tensor clone() const;  // the same layout, in new memory
  Tensor contiguous(DType type) const;

  bool gaps_untouched() const;

 private:
  struct Storage;
  Indices offsets() const;
  Tensor viewing(const MutableView& view) const;

  std::shared_ptr<Storage> storage_;
  Flush flush_ = Flush::end;
};

}  // namespace attnkit::test
