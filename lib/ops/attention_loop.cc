#include "ops/attention_loop.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "ops/query_rows.h"

namespace attnkit {
namespace {

// Added to the output, so that the sign of a zero cannot show a hidden value's.
constexpr std::array<float, kOnes.size()> kZeros{};

Index most_panels(const AttentionPlan& plan) { return plan.most_panels() * plan.most_heads(); }

Index longest_words(const AttentionSetup& setup, Index depth) {
  return std::max(setup.exact.right.words(depth),
                  setup.fast != nullptr ? setup.fast->right.words(depth) : 0);
}

}  // namespace

Partials::Partials(Arena& arena, const AttentionSetup& setup) {
  values.stride = setup.problem.v_dim();
  values.data = arena.take<float>(setup.plan.partials() * values.stride);
  denominators = arena.take<Denominator>(setup.plan.partials());
}

AttentionLoop::PanelStorage::PanelStorage(Arena& arena, const AttentionSetup& setup) {
  const Index width = setup.kernels.panel_width;
  const Index dim = setup.problem.dim();
  lane_values = arena.take<float>(5 * width);
  queries = arena.take<float>(width * round_up(dim, width));
  fast_queries =
      arena.take<float>(setup.fast != nullptr ? width * setup.fast->right.words(dim) : 0);
  sums = arena.take<float>(width * round_up(setup.problem.v_dim(), width));
}

AttentionLoop::AttentionLoop(Arena& arena, const AttentionSetup& setup)
    : setup_(setup),
      problem_(setup.problem),
      kernels_(setup.kernels),
      width_(kernels_.panel_width),
      block_(arena, setup),
      options_(arena, setup),
      heads_(arena.take<AttentionTask>(setup.plan.most_heads())),
      panels_(arena.take<Panel>(most_panels(setup.plan)), std::size_t{0}),
      panel_bytes_(bytes_for<PanelStorage>(setup)),
      panel_storage_(arena.take<std::byte>(most_panels(setup.plan) * panel_bytes_)) {
  const Index keys = setup.plan.longest_block();
  const Index thin_rows = setup.plan.most_heads() * setup.plan.most_thin_rows();
  scores_ = take_matrix(arena, std::max(width_, thin_rows), keys, width_).data;
  extremes_ = {arena.take<float>(width_), arena.take<float>(width_)};
  weights_ = {{arena.take<float>(width_ * longest_words(setup, keys)), width_},
              arena.take<float>(width_)};
  finished_ = take_matrix(arena, width_, problem_.v_dim(), width_);
  thin_parts_ = arena.take<ThinPart>(most_panels(setup.plan));
  factors_ = arena.take<float>(width_);
  input_rows_ = arena.take<const std::byte*>(width_);
  output_rows_ = arena.take<std::byte*>(width_);
  upcoming_rows_ = arena.take<const std::byte*>(2 * keys + 2 * width_);
}

void AttentionLoop::run(const AttentionTask& task, const AttentionTask& following,
                        const Partials& partials) {
  following_ = following;
  if (sum_over_keys(task, false, partials)) return;
  // A hidden key's weight is 0, but 0 times NaN or infinity is NaN. That is rare, so the values are
  // screened only on a second go.
  for (Index head = 0; head < task.kv_heads; ++head) {
    sum_over_keys(task.one_head(head, problem_.group()), true, partials);
  }
}

void AttentionLoop::start(const AttentionTask& task) {
  task_ = task;
  panels_ = panels_.first(0);
  wide_panels_ = 0;
  for (Index i = 0; i < task.kv_heads; ++i) {
    const AttentionTask& head = *std::construct_at(heads_ + i, task.one_head(i, problem_.group()));
    const Index first = task.rows.begin > 0 ? task.rows.begin : -task.blocking.spare_lanes;
    for (Index row = first; row < task.rows.end; row += width_) start_panel(head, row);
  }
}

void AttentionLoop::start_panel(const AttentionTask& head, Index first_row) {
  Arena arena(panel_storage_ + std::ssize(panels_) * panel_bytes_);
  const PanelStorage storage(arena, setup_);
  const auto lane_values = [&](Index which) { return storage.lane_values + which * width_; };
  panels_ = {panels_.data(), panels_.size() + 1};
  Panel& panel = *std::construct_at(&panels_.back());
  panel.task = &head;
  panel.rows = intersection({first_row, first_row + width_}, head.rows);
  panel.keys = keys_of(problem_, head.sequence, panel.rows);
  panel.wide = first_row < head.blocking.wide_rows;
  if (panel.wide) ++wide_panels_;
  const auto stride_for = [&](Index length) {
    return panel.wide ? width_ : round_up(length, width_);
  };
  panel.queries = {{storage.queries, stride_for(problem_.dim())}, lane_values(0)};
  panel.fast_queries = {{storage.fast_queries, width_}, lane_values(1)};
  panel.sums = {storage.sums, stride_for(problem_.v_dim())};
  panel.running = {lane_values(2), lane_values(3), lane_values(4)};

  std::fill_n(panel.running.max, width_, kLowest);
  std::fill_n(panel.running.sum, width_, 0.0F);
  if (problem_.sinks.empty() || head.split > 0) return;
  for_each_row(problem_, head, panel.rows, [&](Index i, Index query_head, Index /*query*/) {
    panel.running.max[i] = std::max(kLowest, problem_.sinks[query_head]);
    panel.running.sum[i] = std::exp(problem_.sinks[query_head] - panel.running.max[i]);
  });
}

// Returns false if a hidden value may have spoilt the result.
bool AttentionLoop::sum_over_keys(const AttentionTask& task, bool screen,
                                  const Partials& partials) {
  start(task);
  const bool may_be_spoilt = !screen && (problem_.mask || problem_.windowed());
  const Range blocks = task_.blocks();
  for (Index block = blocks.begin; block < blocks.end; ++block) {
    const bool last = block + 1 == blocks.end;
    block_.move_to(task_, task_.needed_keys(block), screen);
    const Upcoming keys =
        last ? block_.upcoming(following_, following_.needed_keys(following_.blocks().begin))
             : block_.upcoming(task_, task_.needed_keys(block + 1));
    for (Index i = 0; i < std::ssize(panels_); ++i) {
      Panel& panel = panels_[i];
      if (i < wide_panels_) attend_wide(panel, block, upcoming_for(i, block, keys));
      if (i == wide_panels_) attend_thin(panels_.subspan(i), keys);
      if (screen) add_visible_spoilt_values(panel);
      if (!last) continue;
      if (may_be_spoilt && !came_out_finite(panel)) return false;
      finish(panel, partials);
    }
  }
  return true;
}

void AttentionLoop::pack_queries(Panel& panel) {
  if (panel.has_queries) return;
  const Format& thin = setup_.thin_in_bf16 ? kernels_.pair_rows : kernels_.f32_rows;
  const Format& format = panel.wide ? setup_.exact.right : thin;
  format.pack(query_rows(problem_, *panel.task, panel.rows, problem_.q, input_rows_),
              Depth::along_rows, problem_.scale, panel.queries, block_.work());
  panel.has_queries = true;
}

// Screening took these out for every row; the rows that see them get them back.
void AttentionLoop::add_visible_spoilt_values(const Panel& panel) const {
  const Range keys = panel.visibility.keys;
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  for (Index key = keys.begin; key < keys.end; ++key) {
    if (!block_.spoilt(key)) continue;
    const Index in_block = key - block_.range().begin;
    kernels_.widen(block_.unscreened_values().slice({in_block, in_block + 1}), finished_);
    const float* values = finished_.data;
    for_each_row(problem_, task_, panel.rows, [&](Index i, Index head, Index query) {
      if (!problem_.visible_keys(task_.sequence, query).contains(key)) return;
      if (problem_.mask_value(task_.batch, head, query, key) == kHidden) return;
      for (Index d = 0; d < problem_.v_dim(); ++d) {
        if (!std::isfinite(values[d]))
          (panel.wide ? panel.sums[d][i] : panel.sums[i][d]) += values[d];
      }
    });
  }
}

bool AttentionLoop::came_out_finite(const Panel& panel) const {
  if (!panel.has_sums) return true;
  if (panel.wide) return kernels_.all_finite(panel.sums.data, problem_.v_dim() * width_);
  for (Index row = 0; row < panel.rows.size(); ++row) {
    if (!kernels_.all_finite(panel.sums[row], problem_.v_dim())) return false;
  }
  return true;
}

Matrix AttentionLoop::sums_by_row(const Panel& panel) const {
  const Index rows = panel.rows.size();
  if (!panel.has_sums) {
    std::fill_n(finished_.data, rows * finished_.stride, 0.0F);
  } else if (panel.wide) {
    kernels_.transpose(panel.sums.rows(problem_.v_dim(), rows), problem_.v_dim(), finished_);
  } else {
    return panel.sums;
  }
  return finished_;
}

void AttentionLoop::finish(const Panel& panel, const Partials& partials) const {
  const AttentionTask& task = *panel.task;
  const Index rows = panel.rows.size();
  const Index v_dim = problem_.v_dim();
  const auto denominator = [&](Index i) {
    return Denominator{panel.running.max[i], panel.running.sum[i]};
  };
  if (const Index splits = task.blocking.splits; splits > 1) {
    const Matrix sums = sums_by_row(panel);
    for (Index i = 0; i < rows; ++i) {
      const Index partial = task.first_partial + (panel.rows.begin + i) * splits + task.split;
      std::copy_n(sums[i], v_dim, partials.values[partial]);
      partials.denominators[partial] = denominator(i);
    }
    return;
  }
  for (Index i = 0; i < rows; ++i) factors_[i] = denominator(i).reciprocal();
  const MutableRows out = query_rows(problem_, task, panel.rows, problem_.out, output_rows_);
  if (panel.wide && panel.has_sums && out.step == 1) {
    kernels_.store_panel(panel.sums.data, factors_, out);
  } else {
    kernels_.store(sums_by_row(panel), {.row_factors = factors_, .row_offsets = kZeros.data()},
                   out);
  }
  if (!problem_.lse) return;
  for_each_row(problem_, task, panel.rows, [&](Index i, Index head, Index query) {
    store_lse(problem_, task, head, query, denominator(i));
  });
}

void store_lse(const AttentionProblem& problem, const AttentionTask& task, Index head, Index query,
               Denominator denominator) {
  if (!problem.lse) return;
  store_element(
      AttentionProblem::row_of(*problem.lse, task.batch, head, task.sequence.q_begin + query),
      DType::f32, denominator.log());
}

}  // namespace attnkit
