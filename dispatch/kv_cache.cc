#include "attnkit/kv_cache.h"

#include <limits>
#include <mutex>
#include <vector>

#include "core/backend.h"
#include "core/buffer.h"
#include "core/layout.h"
#include "core/page_table.h"
#include "dispatch/checks.h"
#include "ops/convert.h"

namespace attnkit {
namespace {

KVCacheOptions checked(KVCacheOptions options) {
  constexpr Index kMaxPages = std::numeric_limits<PageTable::Page>::max();
  const Index v_dim = options.v_dim.value_or(options.dim);
  require(0 < options.pages && options.pages <= kMaxPages, "pages is ", options.pages,
          " but must be from 1 to ", kMaxPages);
  require(options.page_size > 0, "page_size is ", options.page_size, " but must be at least 1");
  require(options.kv_heads > 0, "kv_heads is ", options.kv_heads, " but must be at least 1");
  require(options.dim > 0, "dim is ", options.dim, " but must be at least 1");
  require(v_dim > 0, "v_dim is ", v_dim, " but must be at least 1");
  check_floats("dtype", View(nullptr, options.dtype, {0}));
  options.v_dim = v_dim;
  return options;
}

// Keys or values: [pages, kv_heads, page_size, dim]. In memory the heads come first, so that pages
// which were taken in order are one stream for each head.
class Pages {
 public:
  Pages(const KVCacheOptions& options, Index dim)
      : view_(MutableView(nullptr, options.dtype,
                          {options.kv_heads, options.pages, options.page_size, dim})
                  .transposed(0, 1)),
        buffer_(element_count(view_.shape) * size_of(options.dtype)) {
    view_.data = buffer_.data();
  }

  const MutableView& view() const { return view_; }

  // Some slots of a page, as [tokens, kv_heads, dim].
  MutableView tokens(PageTable::Page page, Range slots) const {
    return {view_.address(page * view_.strides[0] + slots.begin * view_.strides[2]),
            view_.dtype,
            {slots.size(), view_.shape[1], view_.shape[3]},
            {view_.strides[2], view_.strides[1], 1}};
  }

 private:
  MutableView view_;
  Buffer buffer_;
};

void check_batch(std::string_view name, std::span<const Index> starts, std::size_t sequences) {
  require(starts.size() == sequences + 1, name, " has ", starts.size(), " offsets but needs ",
          sequences + 1, ", one more than there are sequences");
}

}  // namespace

struct KVCache::State {
  State(const Context& shared_context, const KVCacheOptions& valid_options)
      : context(shared_context),
        options(valid_options),
        keys(options, options.dim),
        values(options, options.v_dim.value_or(0)),
        table(options.pages, options.page_size) {}

  template <class Body>
  auto in_turn(const Body& body) {
    const std::scoped_lock lock(mutex);
    return reporting_allocation_failure(body);
  }

  // Writes `source`'s rows to the newest tokens of a sequence.
  void write(const Pages& pages, const PageTable::Entry& sequence, const View& source) const {
    const Index first = sequence.length - source.shape[0];
    for (Index token = first; token < sequence.length;) {
      const Index slot = token % options.page_size;
      const Index count = std::min(options.page_size - slot, sequence.length - token);
      convert(kernels_of(context), sliced(source, 0, {token - first, token - first + count}),
              pages.tokens(sequence.pages[token / options.page_size], {slot, slot + count}));
      token += count;
    }
  }

  Context context;
  KVCacheOptions options;
  Pages keys;
  Pages values;
  PageTable table;
  std::mutex mutex;
  // Kept between calls to attend, so that a repeated one allocates nothing.
  std::vector<PageTable::Page> block_table;
  std::vector<Index> lengths;
};

KVCache::KVCache(const Context& context, const KVCacheOptions& options)
    : state_(reporting_allocation_failure(
          [&] { return std::make_unique<State>(context, checked(options)); })) {}
KVCache::KVCache(KVCache&&) noexcept = default;
KVCache& KVCache::operator=(KVCache&&) noexcept = default;
KVCache::~KVCache() = default;

KVCache::SequenceId KVCache::add_sequence() {
  return state_->in_turn([&] { return state_->table.add({}); });
}

KVCache::SequenceId KVCache::fork(SequenceId sequence) {
  return state_->in_turn([&] { return state_->table.add(state_->table.at(sequence)); });
}

void KVCache::truncate(SequenceId sequence, std::int64_t length) {
  state_->in_turn([&] { state_->table.truncate(sequence, length); });
}

void KVCache::free(SequenceId sequence) {
  state_->in_turn([&] { state_->table.remove(sequence); });
}

std::int64_t KVCache::length(SequenceId sequence) const {
  return state_->in_turn([&] { return state_->table.at(sequence).length; });
}

std::int64_t KVCache::free_pages() const {
  return state_->in_turn([&] { return state_->table.free_pages(); });
}

const KVCacheOptions& KVCache::options() const { return state_->options; }

void KVCache::append(std::span<const SequenceId> sequences, std::span<const std::int64_t> starts,
                     const View& k, const View& v) {
  State& state = *state_;
  state.in_turn([&] {
    check_floats("k", k, "tokens, kv_heads, dim");
    check_floats("v", v, "tokens, kv_heads, v_dim");
    check_shape("k", k, {k.shape[0], state.options.kv_heads, state.options.dim});
    check_shape("v", v, {k.shape[0], state.options.kv_heads, state.values.view().shape[3]});
    check_batch("starts", starts, sequences.size());
    check_starts("starts", starts, k.shape[0]);

    for (const PageTable::Move& move : state.table.grow(sequences, starts)) {
      for (const Pages* pages : {&state.keys, &state.values}) {
        convert(kernels_of(state.context), pages->tokens(move.from, {0, move.tokens}),
                pages->tokens(move.to, {0, move.tokens}));
      }
    }
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      const PageTable::Entry& sequence = state.table.at(sequences[i]);
      state.write(state.keys, sequence, sliced(tidy(k), 0, {starts[i], starts[i + 1]}));
      state.write(state.values, sequence, sliced(tidy(v), 0, {starts[i], starts[i + 1]}));
    }
  });
}

void KVCache::attend(std::span<const SequenceId> sequences, std::span<const std::int64_t> q_starts,
                     const View& q, const MutableView& out, const AttentionOptions& options) const {
  State& state = *state_;
  state.in_turn([&] {
    check_batch("q_starts", q_starts, sequences.size());
    require(options.kv_lens.empty(), "kv_lens is given, but a cache knows its own lengths");
    std::size_t width = 0;
    state.lengths.clear();
    for (const SequenceId sequence : sequences) {
      state.lengths.push_back(state.table.at(sequence).length);
      width = std::max(width, state.table.at(sequence).pages.size());
    }
    state.block_table.resize(width * sequences.size());
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      std::ranges::copy(state.table.at(sequences[i]).pages, state.block_table.data() + i * width);
    }

    AttentionOptions paged = options;
    paged.kv_lens = state.lengths;
    if (std::holds_alternative<std::monostate>(paged.align)) paged.align = Align::bottom_right;
    attention_paged(state.context, q, {state.keys.view(), state.values.view(), state.block_table},
                    q_starts, out, paged);
  });
}

}  // namespace attnkit
