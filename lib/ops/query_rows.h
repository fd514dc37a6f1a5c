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

// `rows` of q, out or lse. `table` has room for them, and is used if they are of several heads.
template <class Void, class Byte>
BasicRows<Byte> query_rows(const AttentionProblem& problem, const AttentionTask& task, Range rows,
                           const BasicView<Void>& view, Byte** table) {
  Byte* const first = AttentionProblem::row_of(view, task.batch, 0, task.sequence.q_begin);
  const Index head_stride = view.strides[1] * size_of(view.dtype);
  const Index query_stride = view.strides[2] * size_of(view.dtype);
  BasicRows<Byte> found = {view.dtype, rows.size(), view.shape[-1], view.strides[-1]};
  if (problem.heads() == problem.kv_heads()) {
    found.first = first + task.kv_head * head_stride + rows.begin * query_stride;
    found.stride = query_stride;
    return found;
  }
  for_each_row(problem, task, rows, [=](Index i, Index head, Index query) {
    table[i] = first + head * head_stride + query * query_stride;
  });
  found.table = table;
  return found;
}

}  // namespace attnkit
