// Packs a self-attention layer once, and runs it on three tokens.
#include <attnkit/attnkit.h>

#include <array>
#include <cstdint>
#include <cstdio>

int main() try {
  constexpr std::int64_t kSeq = 3;
  constexpr std::int64_t kHidden = 2;
  // Weights are [out, in], as PyTorch stores them.
  const std::array<float, kHidden * kHidden> query = {1, 0, 0, 1};
  const std::array<float, kHidden * kHidden> key = {0, 1, 1, 0};
  const std::array<float, kHidden * kHidden> value = {1, 2, 3, 4};
  const std::array<float, kHidden> value_bias = {0.5, -0.5};

  const attnkit::Context context;  // the best target, and every usable CPU
  const attnkit::Dims square = {kHidden, kHidden};
  const attnkit::SelfAttentionWeights weights = {
      .query = {{query.data(), square}},
      .key = {{key.data(), square}},
      .value = {{value.data(), square}, attnkit::View(value_bias.data(), {kHidden})}};
  const attnkit::SelfAttention layer(context, weights, /*heads=*/1);

  const std::array<float, kSeq * kHidden> x = {1, 0, 0, 1, 1, 1};
  std::array<float, kSeq * kHidden> y{};
  layer({x.data(), {kSeq, kHidden}}, {y.data(), {kSeq, kHidden}}, {.causal = true});

  for (std::int64_t token = 0; token < kSeq; ++token) {
    std::printf("%.4f %.4f\n", y[token * kHidden], y[token * kHidden + 1]);
  }
} catch (const attnkit::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
