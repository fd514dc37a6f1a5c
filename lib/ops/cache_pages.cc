#include "ops/cache_pages.h"

#include <algorithm>

#include "ops/convert.h"

namespace attnkit {

CachePages::CachePages(const KVCacheOptions& options, Index dim)
    : view_(MutableView(nullptr, options.dtype,
                        {options.kv_heads, options.pages, options.page_size, dim})
                .transposed(0, 1)),
      buffer_(element_count(view_.shape) * size_of(options.dtype)) {
  view_.data = buffer_.data();
}

std::byte* CachePages::row(PageTable::Page page, Index head, Index slot) const {
  const Dims& strides = view_.strides;
  return view_.address(page * strides[0] + head * strides[1] + slot * strides[2]);
}

void CachePages::write(const KernelSet& kernels, const View& source, Range tokens,
                       std::span<const PageTable::Page> sequence, Index position) const {
  const Index heads = view_.shape[1];
  const Index page_size = view_.shape[2];
  const Index dim = view_.shape[3];
  while (!tokens.empty()) {
    const PageTable::Page page = sequence[position / page_size];
    const Index slot = position % page_size;
    const Index count = std::min(page_size - slot, tokens.size());
    // Rows from one head of one token on, along the tokens or along the heads.
    const auto convert_from = [&](Index head, Index rows, bool along_tokens) {
      const Index first = tokens.begin * source.strides[0] + head * source.strides[1];
      convert_rows(kernels,
                   {source.dtype, rows, dim, source.strides[2], source.address(first),
                    source.strides[along_tokens ? 0 : 1] * size_of(source.dtype)},
                   {view_.dtype, rows, dim, 1, row(page, head, slot),
                    view_.strides[along_tokens ? 2 : 1] * size_of(view_.dtype)});
    };
    if (count == 1) {
      convert_from(0, heads, false);
    } else {
      for (Index head = 0; head < heads; ++head) convert_from(head, count, true);
    }
    tokens.begin += count;
    position += count;
  }
}

void CachePages::copy(const PageTable::Move& move) const {
  const Index bytes = move.tokens * view_.shape[3] * size_of(view_.dtype);
  for (Index head = 0; head < view_.shape[1]; ++head) {
    std::copy_n(row(move.from, head, 0), bytes, row(move.to, head, 0));
  }
}

}  // namespace attnkit
