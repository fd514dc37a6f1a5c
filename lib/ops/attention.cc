#include "ops/attention.h"

#include "core/cache_lines.h"
#include "ops/attention_loop.h"
#include "ops/query_rows.h"

namespace attnkit {
namespace {

// bf16 arithmetic rounds the softmax weights to bf16, which shows in any wider output.
const Arithmetic& exact_arithmetic(const KernelSet& kernels, const AttentionProblem& problem) {
  const bool all_bf16 = problem.q.dtype == DType::bf16 && problem.k.dtype == DType::bf16 &&
                        problem.v.dtype == DType::bf16 && problem.out.dtype == DType::bf16;
  return all_bf16 && kernels.has_bf16() ? kernels.bf16 : kernels.f32;
}

const Arithmetic* fast_arithmetic(const KernelSet& kernels, const AttentionProblem& problem,
                                  const AttentionPlan& plan) {
  const bool pays = problem.precision == Precision::fast && kernels.fast.multiply != nullptr &&
                    &exact_arithmetic(kernels, problem) == &kernels.f32 && plan.any_wide() &&
                    kFastDims.contains(problem.dim());
  return pays ? &kernels.fast : nullptr;
}

bool thin_in_bf16(const KernelSet& kernels, const AttentionProblem& problem) {
  const bool in_pairs =
      problem.q.strides[3] == 1 && problem.k.strides[3] == 1 && problem.dim() % 2 == 0;
  return in_pairs && kernels.dot_bf16_pairs != nullptr &&
         &exact_arithmetic(kernels, problem) == &kernels.bf16;
}

// A worker learns its following task early where it can, so as to prefetch for it.
template <class Tasks>
void run_tasks(const AttentionSetup& setup, Tasks& tasks, const Partials& partials, Arena& arena) {
  const ArithmeticScope scope(setup.fast != nullptr ? *setup.fast : setup.exact);
  AttentionLoop loop(arena, setup);
  while (const std::optional<Index> first = tasks.take()) {
    AttentionTask task = setup.plan.task(*first);
    while (const std::optional<Index> number = tasks.take_early()) {
      const AttentionTask following = setup.plan.task(*number);
      loop.run(task, following, partials);
      task = following;
    }
    loop.run(task, {}, partials);
  }
}

void merge_splits(const AttentionSetup& setup, const AttentionTask& head, const Partials& partials,
                  const MergeScratch& scratch) {
  const AttentionProblem& problem = setup.problem;
  const Index splits = head.blocking.splits;
  if (splits == 1) return;
  for_each_piece(head.rows, scratch.rows, [&](Range rows) {
    const Index first = head.first_partial + rows.begin * splits;
    const auto values_of = [&](Index split) {
      const Matrix values = {partials.values[first + split], splits * partials.values.stride};
      return values.rows(rows.size(), problem.v_dim());
    };
    std::array<std::byte*, kMostMergedRows> out;
    merge_rows(setup.kernels, splits, partials.denominators + first, values_of, scratch,
               query_rows(problem, head, rows, problem.out, out.data()));
    if (!problem.lse) return;
    for_each_row(problem, head, rows, [&](Index i, Index query_head, Index query) {
      store_lse(problem, head, query_head, query, scratch.totals[i]);
    });
  });
}

}  // namespace

void run_attention(const BackendSetup& setup, const AttentionProblem& problem) {
  using Entry = AttentionPlan::Entry;
  Executor& executor = setup.executor;
  const KernelSet& kernels = setup.kernels;
  const Scratch entries = executor.borrow(problem.batch() * Index{sizeof(Entry)});
  const AttentionPlan plan(problem, machine_of(setup), reinterpret_cast<Entry*>(entries.data()));
  const AttentionSetup call = {problem,
                               plan,
                               kernels,
                               exact_arithmetic(kernels, problem),
                               fast_arithmetic(kernels, problem, plan),
                               thin_in_bf16(kernels, problem)};
  const Scratch partial_memory = executor.borrow(bytes_for<Partials>(call));
  Arena partial_arena(partial_memory.data());
  const Partials partials(partial_arena, call);

  executor.run_workers(plan.schedule(), bytes_for<AttentionLoop>(call), Subnormals::flush,
                       [&](auto tasks, Arena arena) { run_tasks(call, tasks, partials, arena); });
  if (plan.partials() == 0) return;
  // In a small call, waiting for the other cores' results would take longer than merging them.
  if (partial_arena.used() <= setup.caches.l1 / 2) {
    fetch_for_reading(partial_memory.data(), partial_arena.used());
  }

  const Index width = kernels.panel_width;
  const Index padded = round_up(problem.v_dim(), width);
  const int workers = workers_for(16 * static_cast<double>(plan.partials() * (padded + 64)),
                                  plan.schedule().workers);
  const Index together = rows_merged_together(problem.v_dim());
  const Index bytes = bytes_for<MergeScratch>(together, problem.v_dim(), width);
  executor.run({problem.batch() * problem.kv_heads(), workers}, bytes, Subnormals::flush,
               [&](Index task, Arena arena) {
                 merge_splits(call, plan.head(task / problem.kv_heads(), task % problem.kv_heads()),
                              partials, MergeScratch(arena, together, problem.v_dim(), width));
               });
}

}  // namespace attnkit
