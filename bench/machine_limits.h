// What the machine can do at best, with the widest vectors that it has. Each call is one short
// trial: take the best of several.
#pragma once

namespace attnkit::bench {

// f32 multiply-adds that touch no memory, in FLOP/s.
double measure_fma_peak(int threads);

// Reading a buffer far larger than the caches, in bytes a second.
double measure_read_bandwidth(int threads);

}  // namespace attnkit::bench
