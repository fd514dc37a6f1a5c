// How the benchmark shapes would be scheduled on a machine far larger than the one under test.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "bench/shape_table.h"
#include "ops/attention_plan.h"
#include "ops/blocking/gemm.h"
#include "ops/blocking/softmax.h"

namespace attnkit::test {
namespace {

using bench::read_shape_table;
using bench::ShapeRow;

constexpr int kCores = 64;
// Two vectors of AVX2 with Zen 3's caches, and of AVX-512 with Emerald Rapids'.
constexpr std::array kMachines = {Machine{16, 6, {32 << 10, 512 << 10, 32 << 20}, kCores},
                                  Machine{32, 12, {48 << 10, 2 << 20, 256 << 20}, kCores}};

// The share of the workers' time that is spent working, if each task takes as long as it costs.
double utilisation(const std::vector<double>& costs, int workers) {
  std::vector<std::byte> memory(TaskQueues::bytes_for(workers));
  const TaskQueues queues(memory.data(), std::ssize(costs), workers);
  std::vector<TaskQueues::Worker> takers;
  takers.reserve(workers);
  for (int worker = 0; worker < workers; ++worker) takers.emplace_back(queues, worker);
  std::vector<double> busy(workers);
  for (;;) {
    const auto first_free = std::ranges::min_element(busy);
    const std::optional<Index> task = takers[first_free - busy.begin()].take();
    if (!task) break;
    *first_free += costs[*task];
  }
  return std::accumulate(busy.begin(), busy.end(), 0.0) / (workers * std::ranges::max(busy));
}

View heads_of(Index batch, Index heads, Index length, Index dim) {
  return {nullptr, DType::f32, {batch, heads, length, dim}};
}

struct PlannedAttention {
  int workers;
  std::vector<double> costs;
};

PlannedAttention plan_attention(const AttentionProblem& problem, const Machine& machine) {
  std::vector<AttentionPlan::Entry> entries(problem.batch());
  const AttentionPlan plan(problem, machine, entries.data());
  PlannedAttention planned = {plan.schedule().workers, {}};
  for (Index index = 0; index < plan.schedule().tasks; ++index) {
    const AttentionTask task = plan.task(index);
    Index scores = 0;
    for (Index row = task.rows.begin; row < task.rows.end; ++row) {
      const Range visible = problem.visible_keys(task.sequence, row / problem.group());
      scores += intersection(visible, task.keys).size();
    }
    planned.costs.push_back(static_cast<double>(scores * task.kv_heads));
  }
  return planned;
}

AttentionProblem problem_of(const ShapeRow& row) {
  const auto of = [&](const char* heads, const char* length, const char* dim) {
    return heads_of(row.number("batch"), row.number(heads), row.number(length), row.number(dim));
  };
  AttentionProblem problem = {.q = of("q_heads", "q_len", "dim"),
                              .k = of("kv_heads", "kv_len", "dim"),
                              .v = of("kv_heads", "kv_len", "v_dim"),
                              .align = Align::bottom_right};
  if (row.number("causal") != 0) problem.right = 0;
  if (!row.text("window_left").empty()) problem.left = row.number("window_left");
  return problem;
}

void check_fills_the_machine(const AttentionProblem& problem) {
  for (const Machine& machine : kMachines) {
    CAPTURE(machine.panel_width);
    const PlannedAttention planned = plan_attention(problem, machine);
    CHECK(planned.workers == kCores);
    CHECK(utilisation(planned.costs, kCores) >= 0.8);
  }
}

TEST_CASE("plan: large attention, batch-1 decode included, keeps 64 cores busy") {
  for (const ShapeRow& row : read_shape_table("attention")) {
    CAPTURE(row.text("name"));
    if (row.text("name") != "smollm-decode") check_fills_the_machine(problem_of(row));
  }
}

TEST_CASE("plan: a few heads of any length share out evenly on a few cores") {
  for (Machine machine : kMachines) {
    for (const int threads : {2, 3, 4}) {
      machine.threads = threads;
      for (const Index heads : {1, 3}) {
        for (Index length = 1000; length < 3000; length += 111) {
          CAPTURE(threads);
          CAPTURE(heads);
          CAPTURE(length);
          const View x = heads_of(1, heads, length, 512);
          CHECK(utilisation(plan_attention({.q = x, .k = x, .v = x}, machine).costs, threads) >=
                0.85);
        }
      }
    }
  }
}

TEST_CASE("plan: decode reads a token's heads together, unless that would leave cores idle") {
  const View by_token = heads_of(1, 8192, 8, 128).transposed(1, 2);
  const View by_head = heads_of(1, 8, 8192, 128);
  const auto heads_in_a_task = [](const View& kv, int threads) {
    const AttentionProblem problem = {.q = heads_of(1, 32, 1, 128), .k = kv, .v = kv};
    Machine machine = kMachines[0];
    machine.threads = threads;
    std::vector<AttentionPlan::Entry> entries(problem.batch());
    return AttentionPlan(problem, machine, entries.data()).task(0).kv_heads;
  };
  CHECK(heads_in_a_task(by_token, 2) == 8);
  CHECK(heads_in_a_task(by_head, 2) == 1);
  check_fills_the_machine({.q = heads_of(1, 32, 1, 128), .k = by_token, .v = by_token});
}

TEST_CASE("plan: two cores read whole tokens, and share a cache of any length evenly") {
  Machine machine = kMachines[0];
  machine.threads = 2;
  for (Index length = 600; length < 5000; length += 100) {
    CAPTURE(length);
    const View kv = heads_of(1, length, 8, 128).transposed(1, 2);
    const AttentionProblem problem = {.q = heads_of(1, 32, 1, 128), .k = kv, .v = kv};
    AttentionPlan::Entry entry;
    CHECK(AttentionPlan(problem, machine, &entry).task(0).kv_heads == 8);
    CHECK(utilisation(plan_attention(problem, machine).costs, machine.threads) >= 0.85);
  }
}

TEST_CASE("plan: workers split one set of heads evenly, but many rows keep a task's heads few") {
  Machine machine = kMachines[1];
  machine.wide_zen = true;
  const auto heads = [&](Index tasks, Index kv_heads, Index rows) {
    return heads_per_task({tasks, kv_heads, 512, 8, rows, 128}, 2, machine);
  };
  CHECK(heads(8, 8, 4) == 4);
  CHECK(heads(5, 5, 4) == 1);
  CHECK(heads(64, 8, 4) == 8);
  CHECK(heads(64, 8, 28) == 2);
}

TEST_CASE("plan: one head of one long sequence keeps 64 cores busy") {
  for (const ShapeRow& row : read_shape_table("self_attention")) {
    if (row.number("seq") < 1024) continue;
    CAPTURE(row.text("name"));
    const View x = heads_of(row.number("batch"), 1, row.number("seq"), row.number("hidden"));
    check_fills_the_machine({.q = x, .k = x, .v = x});
  }
}

TEST_CASE("plan: wider heads get shorter tasks, so that their queries and sums stay in L2") {
  Machine machine = kMachines[1];
  machine.threads = 1;
  const auto rows_of_a_task = [&](Index dim) {
    const View x = heads_of(1, 1, 4096, dim);
    const AttentionProblem problem = {.q = x, .k = x, .v = x};
    AttentionPlan::Entry entry;
    return AttentionPlan(problem, machine, &entry).task(0).rows.size();
  };
  CHECK(rows_of_a_task(64) == 1024);
  CHECK(rows_of_a_task(256) == 512);
  CHECK(rows_of_a_task(1024) == 512);
  machine.wide_zen = true;
  CHECK(rows_of_a_task(1024) == 256);
}

TEST_CASE("plan: a causal sequence has its short panel first, where there are fewest keys") {
  const auto spare_lanes = [](Index left, Index right) {
    const View x = heads_of(1, 1, 65, 64);
    const AttentionProblem problem = {.q = x, .k = x, .v = x, .left = left, .right = right};
    AttentionPlan::Entry entry;
    return AttentionPlan(problem, kMachines[1], &entry).task(0).blocking.spare_lanes;
  };
  constexpr Index kOpen = AttentionProblem::kOpen;
  CHECK(spare_lanes(kOpen, 0) == 31);
  CHECK(spare_lanes(kOpen, kOpen) == 0);
  CHECK(spare_lanes(16, 0) == 0);  // under a window, the cut would change where sums start
}

TEST_CASE("plan: large products keep 64 cores busy") {
  for (const ShapeRow& row : read_shape_table("linear")) {
    const GemmShape shape = {1, row.number("rows"), row.number("out"), row.number("in")};
    if (shape.n * shape.k < 500'000) continue;
    CAPTURE(row.text("name"));
    for (const Machine& machine : kMachines) {
      const GemmPlan plan = plan_gemm(shape, machine);
      std::vector<double> costs(plan.schedule.tasks);
      for (Index task = 0; task < plan.schedule.tasks; ++task) {
        costs[task] =
            static_cast<double>(piece(task / plan.column_blocks, plan.rows, shape.m).size() *
                                piece(task % plan.column_blocks, plan.columns, shape.n).size());
      }
      CHECK(plan.schedule.workers == kCores);
      CHECK(utilisation(costs, kCores) >= 0.8);
    }
  }
}

TEST_CASE("plan: a product is transposed if its columns would leave lanes idle") {
  for (const Machine& machine : kMachines) {
    CAPTURE(machine.panel_width);
    for (const Index n : {1, 6, 12, 20}) CHECK(has_too_few_columns({1, 4096, n, 1024}, machine));
    for (const Index n : {16, 32, 64})
      CHECK_FALSE(has_too_few_columns({1, 4096, n, 1024}, machine));
    CHECK_FALSE(has_too_few_columns({1, 3, 6, 1024}, machine));
    CHECK_FALSE(has_too_few_columns({.m = 4096, .n = 6, .k = 1024, .in_bf16 = true}, machine));
  }
}

TEST_CASE("plan: a shallow product is not transposed if tiles can write its few columns") {
  Machine machine = kMachines[1];
  machine.writes_part_panels = true;
  CHECK_FALSE(has_too_few_columns({.m = 4096, .n = 10, .k = 16, .out_suits_tiles = true}, machine));
  CHECK(has_too_few_columns({.m = 4096, .n = 10, .k = 512, .out_suits_tiles = true}, machine));
  CHECK(has_too_few_columns({.m = 4096, .n = 10, .k = 16}, machine));
}

TEST_CASE("plan: a thin product's rows are shared out only if its columns are too few") {
  Machine machine = kMachines[1];
  machine.threads = 2;
  CHECK(plan_gemm({1, 16, 16, 8192, RightLayout::along}, machine).row_blocks == 2);
  CHECK(plan_gemm({1, 24, 17, 8192, RightLayout::along}, machine).row_blocks == 1);
}

TEST_CASE("plan: small matrices share tasks, but leave some for every worker") {
  for (const Machine& machine : kMachines) {
    const GemmPlan small = plan_gemm({100'000, 8, 16, 16, RightLayout::along}, machine);
    CHECK(small.matrices >= 16);
    CHECK(small.schedule.tasks >= kTasksPerWorker * kCores);
    CHECK(plan_gemm({1000, 128, 128, 64, RightLayout::along}, machine).matrices == 1);
  }
}

TEST_CASE(
    "plan: a few rows on a large operand share its depth, unless long rows share out better") {
  const auto shares_depth = [](Index n, Index k, int threads, Index m = 4) {
    Machine machine = kMachines[0];
    machine.threads = threads;
    return plan_gemm({1, m, n, k, RightLayout::across}, machine).shares_depth;
  };
  for (const Index k : {521, 1500, 2560, 3584}) CHECK(shares_depth(4200, k, 2));
  CHECK(shares_depth(128, 4096, 2));
  CHECK_FALSE(shares_depth(768, 768, 2));
  CHECK(shares_depth(768, 768, 2, 1));
  CHECK(shares_depth(640, 4096, 3));
  CHECK_FALSE(shares_depth(4200, 4096, 3));
  CHECK_FALSE(shares_depth(640, 4096, kCores));
}

TEST_CASE("plan: a small output of great depth has a span of it for each of 64 cores") {
  const DepthSpans spans = spans_for({1, 32, 24, 1'000'003, RightLayout::along});
  CHECK(spans.count == kCores);
  CHECK(1'000'003 - spans.count * spans.depth < spans.depth / 4);
  for (const Machine& machine : kMachines) {
    const GemmPlan plan =
        plan_gemm({spans.count, 32, 24, spans.depth, RightLayout::along}, machine);
    CHECK(plan.schedule.workers == kCores);
    CHECK(plan.schedule.tasks == kCores);
  }
  CHECK(spans_for({1, 32, 24, 768}).count == 1);
  CHECK(spans_for({1, 1, 4096, 16'384}).count == 1);
}

TEST_CASE("plan: two threads get equal parts of a shared depth, and of an odd batch") {
  Machine machine = kMachines[0];
  machine.threads = 2;
  CHECK(plan_gemm({1, 4, 3072, 768, RightLayout::across}, machine).depth_block == 384);
  for (const Index batch : {3, 5}) {
    for (const Index rows : {1, 18}) {
      const GemmPlan plan = plan_gemm({batch, rows, 768, 3072, RightLayout::along}, machine);
      CHECK(plan.schedule.tasks % 2 == 0);
    }
  }
}

TEST_CASE("plan: a few tall tiles read an operand in place, and more pack it as they go") {
  const auto packing = [](Index rows, Index side, const Machine& machine) {
    return plan_gemm({1, rows, side, side, RightLayout::across, false, 4 * side}, machine).packing;
  };
  const auto& [short_tiles, tall_tiles] = kMachines;
  Machine wide_zen = tall_tiles;
  wide_zen.wide_zen = true;
  for (const Index rows : {17, 36}) {
    CHECK(packing(rows, 4096, tall_tiles) == Packing::never);
    CHECK(packing(rows, 4096, short_tiles) == Packing::in_first_tile);
    CHECK(packing(rows, 4096, wide_zen) == Packing::never);
    CHECK(packing(rows, 768, tall_tiles) == Packing::never);
  }
  CHECK(packing(37, 4096, tall_tiles) == Packing::in_first_tile);
}

TEST_CASE("plan: a wide Zen prefetches columns and nothing else; Intel does so for a few tiles") {
  Machine wide_zen = kMachines[1];
  wide_zen.wide_zen = true;
  for (const Index rows : {1, 4, 5, 8, 9, 30, 64}) {
    CAPTURE(rows);
    const GemmShape shape = {1, rows, 2304, 768, RightLayout::across, false, Index{4} * 2304};
    const GemmPlan plan = plan_gemm(shape, wide_zen);
    CHECK(plan.prefetches_columns);
    CHECK((plan.thin || plan.packing == Packing::never));
    CHECK_FALSE(plan.prefetches);
    CHECK(plan.streams == 0);
    CHECK_FALSE(plan_gemm(shape, kMachines[0]).prefetches_columns);
    CHECK(plan_gemm(shape, kMachines[1]).prefetches_columns == (rows == 30));
  }
}

TEST_CASE("plan: a product that waits for its output or its left operand is cut by rows") {
  for (Machine machine : kMachines) {
    machine.threads = 2;
    const GemmPlan shallow = plan_gemm({1, 1024, 1024, 16, RightLayout::along}, machine);
    const GemmPlan tall = plan_gemm({1, 32'768, 48, 768}, machine);
    for (const GemmPlan& plan : {shallow, tall}) {
      CHECK(plan.scans);
      CHECK(plan.column_blocks == 1);
      CHECK(plan.group_columns == plan.columns);
    }
    CHECK(tall.prefetches_left);
    CHECK_FALSE(shallow.prefetches_left);
    CHECK_FALSE(plan_gemm({1, 1024, 1024, 1024}, machine).scans);
  }
}

TEST_CASE("plan: short blocks of depth are never too many to add up accurately") {
  const auto block = [](Index depth) {
    return plan_gemm({1, 24, 512, depth, RightLayout::across, false, 2048}, kMachines[0])
        .depth_block;
  };
  CHECK(block(4096) < kDepthBlock);
  for (const Index depth : {4096, 16'384, 16'385, 40'000, 65'536}) {
    CHECK(ceil_div(depth, block(depth)) <= kDepthBlock);
  }
  CHECK(block(1'000'000) == kDepthBlock);
}

TEST_CASE("plan: softmax has a task for every worker, even on one row") {
  for (const ShapeRow& row : read_shape_table("softmax")) {
    CAPTURE(row.text("name"));
    const Schedule schedule =
        plan_softmax({1, row.number("rows"), row.number("cols")}, kMachines[0]).schedule;
    CHECK(schedule.workers > 4);
    CHECK(schedule.tasks >= 4 * schedule.workers);
  }
}

TEST_CASE("plan: small calls stay on one thread") {
  for (const Machine& machine : kMachines) {
    const View x = heads_of(1, 4, 16, 64);
    CHECK(plan_attention({.q = x, .k = x, .v = x}, machine).workers == 1);
    CHECK(plan_gemm({1, 32, 64, 64}, machine).schedule.workers == 1);
    CHECK(plan_softmax({1, 64, 128}, machine).schedule.workers == 1);
  }
}

}  // namespace
}  // namespace attnkit::test
