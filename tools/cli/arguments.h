// What the command line asked for. An empty string is a flag that was not given.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "attnkit/attention.h"
#include "attnkit/view.h"

namespace attnkit::cli {

enum class MaskKind : std::uint8_t { boolean, additive };

struct AttentionFlags {
  std::optional<float> scale;
  std::optional<float> softcap;
  bool causal = false;
  std::string align;
  std::string window;
  std::string mask;
  std::string key_mask;
  std::optional<MaskKind> mask_kind;
  std::string alibi_slopes;
  std::string sinks;
  std::string kv_lens;
};

// Each operation's sizes are those of the data that `compare` generates in place of files.
struct SelfAttentionArguments {
  std::string weights;
  std::string prefix;
  std::string input;
  std::int64_t heads = 1;
  std::int64_t batch = 2;
  std::int64_t seq = 256;
  std::int64_t hidden = 512;
  AttentionFlags flags;
};

struct AttentionArguments {
  std::string q;
  std::string k;
  std::string v;
  std::string q_starts;
  std::string kv_starts;
  std::int64_t batch = 1;
  std::int64_t heads = 12;
  std::int64_t seq = 512;
  std::int64_t dim = 64;
  std::optional<std::int64_t> kv_heads;
  std::optional<std::int64_t> q_len;
  std::optional<std::int64_t> kv_len;
  std::optional<std::int64_t> v_dim;
  AttentionFlags flags;
};

struct GemmArguments {
  std::string a;
  std::string b;
  std::string c;
  std::string bias;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  std::optional<float> beta;
  std::optional<std::int64_t> batch;
  std::int64_t m = 512;
  std::int64_t n = 768;
  std::int64_t k = 768;
};

struct LinearArguments {
  std::string input;
  std::string weight;
  std::string bias;
  std::int64_t rows = 512;
  std::int64_t in = 768;
  std::int64_t out = 768;
};

struct SoftmaxArguments {
  std::string input;
  int axis = -1;
  bool log = false;
  std::int64_t rows = 512;
  std::int64_t cols = 1024;
};

using Operation = std::variant<SelfAttentionArguments, AttentionArguments, GemmArguments,
                               LinearArguments, SoftmaxArguments>;

struct Types {
  std::optional<DType> input;
  std::optional<DType> stored;  // weights, b, or k and v
  std::optional<DType> output;
};

enum class Command : std::uint8_t { info, run, compare };

struct Arguments {
  Command command = Command::info;
  Operation operation;
  Types types;
  std::string backend;
  std::string target;
  int threads = 0;
  Precision precision = Precision::exact;
  bool json = false;

  // run
  std::string output;
  std::string lse_output;

  // compare
  bool lse = false;
  bool no_check = false;
  double seconds = 0.3;
  std::optional<double> tolerance;
};

// Nothing if the call was for help or the version, which it has then printed.
std::optional<Arguments> parse_arguments(int argc, char** argv);

}  // namespace attnkit::cli
