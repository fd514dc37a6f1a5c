// The memory of a KV cache's keys, or of its values.
#pragma once

#include <span>

#include "attnkit/kv_cache.h"
#include "core/buffer.h"
#include "core/kernel_set.h"
#include "core/page_table.h"

namespace attnkit {

class CachePages {
 public:
  CachePages(const KVCacheOptions& options, Index dim);

  // [pages, kv_heads, page_size, dim]. In memory the heads come first, so that pages which were
  // taken in order are one stream for each head.
  const MutableView& view() const { return view_; }

  // Puts some tokens of `source`, which is [tokens, kv_heads, dim], into a sequence from `position`
  // on.
  void write(const KernelSet& kernels, const View& source, Range tokens,
             std::span<const PageTable::Page> sequence, Index position) const;
  void copy(const PageTable::Move& move) const;

 private:
  std::byte* row(PageTable::Page page, Index head, Index slot) const;

  MutableView view_;
  Buffer buffer_;
};

}  // namespace attnkit
