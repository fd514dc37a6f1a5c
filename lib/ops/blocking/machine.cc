#include "ops/blocking/machine.h"

#include <algorithm>

namespace attnkit {

Machine machine_of(const BackendSetup& setup) {
  return {setup.kernels.panel_width, setup.kernels.tile_rows,    setup.caches,
          setup.executor.threads(),  setup.kernels.for_wide_zen, setup.kernels.writes_part_panels};
}

Index scratch_stride(Index length, Index panel_width) {
  const Index stride = round_up(length, panel_width);
  return stride % 256 == 0 ? stride + std::max<Index>(panel_width, 16) : stride;
}

Matrix take_matrix(Arena& arena, Index rows, Index length, Index panel_width) {
  const Index stride = scratch_stride(length, panel_width);
  return {arena.take<float>(rows * stride), stride};
}

int workers_for(double work, int threads) {
  return static_cast<int>(std::clamp(work / kWorkPerThread, 1.0, static_cast<double>(threads)));
}

}  // namespace attnkit
