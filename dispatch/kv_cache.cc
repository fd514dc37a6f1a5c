#include "attnkit/kv_cache.h"

#include <limits>
#include <mutex>
#include <vector>

#include "core/backend.h"
#include "core/page_table.h"
#include "dispatch/checks.h"
#include "ops/blocking/machine.h"
#include "ops/cache_pages.h"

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

  // Fills the newest tokens of the sequences, which have grown already.
  void write(std::span<const SequenceId> sequences, std::span<const Index> starts, const View& k,
             const View& v) const {
    const BackendSetup setup = setup_of(context);
    const Index tokens = starts.back();
    const double work =
        kWorkPerLoad * product_of(2 * tokens, options.kv_heads, k.shape[2] + v.shape[2]);
    const int workers = workers_for(work, setup.executor.threads());
    const Index task_tokens = ceil_div(tokens, workers);
    setup.executor.run({ceil_div(tokens, task_tokens), workers}, 0, Subnormals::keep,
                       [&](Index task, Arena /*none*/) {
                         const Range own = piece(task, task_tokens, tokens);
                         auto i = std::ranges::upper_bound(starts, own.begin) - starts.begin() - 1;
                         for (; starts[i] < own.end; ++i) {
                           const PageTable::Entry& sequence = table.at(sequences[i]);
                           const Range some = intersection(own, {starts[i], starts[i + 1]});
                           const Index position = sequence.length - (starts[i + 1] - some.begin);
                           keys.write(setup.kernels, k, some, sequence.pages, position);
                           values.write(setup.kernels, v, some, sequence.pages, position);
                         }
                       });
  }

  Context context;
  KVCacheOptions options;
  CachePages keys;
  CachePages values;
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
      state.keys.copy(move);
      state.values.copy(move);
    }
    try {
      if (k.shape[0] > 0) state.write(sequences, starts, tidy(k), tidy(v));
    } catch (...) {  // from the threads
      for (std::size_t i = 0; i < sequences.size(); ++i) {
        const Index added = starts[i + 1] - starts[i];
        state.table.truncate(sequences[i], state.table.at(sequences[i]).length - added);
      }
      throw;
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
