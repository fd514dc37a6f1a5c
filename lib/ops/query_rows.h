// Finding a KV head's rows in the tensors that are indexed by query head and query.
#pragma once

#include "core/rows.h"
#include "ops/attention_plan.h"

namespace attnkit {

// Calls visit(i, head, query) for the i-th of `rows`.
template <class Visit>
void for_each_row(const AttentionProblem& problem, const AttentionTask& task, Range rows,
                  const Visit& visit) {
  const Index group = problem.group();
  const Index first_head = task.kv_head * group;
  Index query = rows.begin / group;
  Index member = rows.begin % group;
  for (Index i = 0; i < rows.size(); ++i) {
    visit(i, first_head + member, query);
    if (++member == group) {
      member = 0;
      ++query;
    }
  }
}

// `rows` of q, out or lse. `table` has room for them.
template <class Void, class Byte>
BasicRows<Byte> query_rows(const AttentionProblem& problem, const AttentionTask& task, Range rows,
                           const BasicView<Void>& view, Byte** table) {
  Byte* const first = AttentionProblem::row_of(view, task.batch, 0, task.sequence.q_begin);
  const Index head_stride = view.strides[1] * size_of(view.dtype);
  const Index query_stride = view.strides[2] * size_of(view.dtype);
  for_each_row(problem, task, rows, [=](Index i, Index head, Index query) {
    table[i] = first + head * head_stride + query * query_stride;
  });
  return {.type = view.dtype,
          .count = rows.size(),
          .length = view.shape[-1],
          .step = view.strides[-1],
          .table = table};
}

}  // namespace attnkit
