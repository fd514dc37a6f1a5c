#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <vector>

#include "attnkit/context.h"
#include "formats/text.h"

namespace attnkit::cli {
namespace {

using Options = std::vector<CLI::Option*>;

// The flags of one operation under `run` or `compare`.
class Flags {
 public:
  Flags(CLI::App& app, Arguments& all, Command command)
      : app_(app), all_(all), comparing_(command == Command::compare) {}

  template <class T>
  CLI::Option* value(const std::string& name, T& variable, const std::string& help) {
    return app_.add_option(name, variable, help);
  }

  // An unset shell variable must not pass for a flag that was left out.
  CLI::Option* word(const std::string& name, std::string& variable, const std::string& form,
                    const std::string& help) {
    return value(name, variable, help)->type_name(form)->check([](const std::string& given) {
      return std::string(given.empty() ? "the value is empty" : "");
    });
  }

  CLI::Option* file(const std::string& name, std::string& variable, const std::string& help) {
    return word(name, variable, "FILE", help);
  }

  // A file that `compare` can do without.
  CLI::Option* operand(const std::string& name, std::string& variable, const std::string& help) {
    return file(name, variable, help)->required(!comparing_);
  }

  void toggle(const std::string& name, bool& variable, const std::string& help) {
    app_.add_flag(name, variable, help);
  }

  template <class T>
  void size(const std::string& name, T& variable, const std::string& help, const Options& files) {
    if (!comparing_) return;
    CLI::Option* option = count(name, variable, help)->group("Generated data");
    for (CLI::Option* other : files) option->excludes(other);
  }

  template <class T>
  CLI::Option* count(const std::string& name, T& variable, const std::string& help) {
    CLI::Option* option = value(name, variable, help)->type_name("N");
    if constexpr (std::is_integral_v<T>) option->capture_default_str();
    return option->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 48).description(""));
  }

  template <class Variable, class Choice>
  CLI::Option* choice(const std::string& name, Variable& variable,
                      const std::map<std::string, Choice>& choices, const std::string& help) {
    const auto assign = [&variable, choices](const std::string& key) {
      variable = choices.at(key);
    };
    return app_.add_option_function<std::string>(name, assign, help)
        ->type_name("NAME")
        ->check(CLI::IsMember(choices));
  }

  void type(const std::string& name, std::optional<DType> Types::* member,
            const std::string& help) {
    std::map<std::string, DType> choices;
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      choices.emplace(name_of(type), type);
    }
    choice(name, all_.types.*member, choices, help)->group("Types");
  }

  void attention(AttentionFlags& flags);
  void execution();
  void shared();

 private:
  CLI::App& app_;
  Arguments& all_;
  bool comparing_;
};

void Flags::attention(AttentionFlags& flags) {
  app_.option_defaults()->group("Attention (a LIST is numbers such as 3,5,8, or a file)");
  value("--scale", flags.scale, "Multiplies the scores; default 1/sqrt(dim)");
  toggle("--causal", flags.causal, "Hide the keys after each query's position");
  word("--align", flags.align, "WHERE", "top_left, bottom_right, an offset or a LIST of offsets");
  word("--window", flags.window, "LEFT,RIGHT", "Keys kept on each side; none leaves a side open");
  CLI::Option* mask = file("--mask", flags.mask, "Broadcasts to [batch, heads, q_len, kv_len]");
  file("--key-mask", flags.key_mask, "A padding mask, [batch, kv_len]")->excludes(mask);
  choice("--mask-kind", flags.mask_kind,
         std::map<std::string, MaskKind>{{"boolean", MaskKind::boolean},
                                         {"additive", MaskKind::additive}},
         "How to read the mask; default: floats add, and others keep the keys at 1");
  value("--softcap", flags.softcap, "Bounds the scores by softcap * tanh(s / softcap)");
  word("--alibi-slopes", flags.alibi_slopes, "LIST", "One for each head");
  word("--sinks", flags.sinks, "LIST", "One extra logit for each head");
  word("--kv-lens", flags.kv_lens, "LIST", "The keys in use in each sequence");
  choice("--precision", all_.precision,
         std::map<std::string, Precision>{{"exact", Precision::exact}, {"fast", Precision::fast}},
         comparing_ ? "fast adds a row for that mode beside each exact one"
                    : "fast computes with 16-bit products");
  if (comparing_) {
    toggle("--lse", all_.lse, "Compute and check the log-sum-exp too");
  } else {
    file("--lse", all_.lse_output, "Write each row's log-sum-exp to this .npy file");
  }
}

void Flags::execution() {
  app_.option_defaults()->group("Execution");
  word("--backend", all_.backend, "NAME", "highway, onednn or reference");
  word("--target", all_.target, "NAME", "An instruction set that `attnkit info` lists");
  value("--threads", all_.threads, "Default: ATTNKIT_THREADS, or every usable CPU")
      ->type_name("N")
      ->check(CLI::Range(1, kMaxThreads).description(""));
  if (!comparing_) return;
  toggle("--json", all_.json, "Print JSON");
  value("--seconds", all_.seconds, "Time spent on each row")
      ->check(CLI::Range(0.0, 3600.0).description(""))
      ->capture_default_str();
  value("--tolerance", all_.tolerance, "The largest relative error that counts as agreement")
      ->check(CLI::Range(0.0, 1.0).description(""));
  toggle("--no-check", all_.no_check, "Leave out the slow reference, and so the errors");
}

void Flags::shared() {
  if (!comparing_) file("--output", all_.output, "The .npy file to write")->required();
  type("--dtype", &Types::input, "Round every input to this type");
  type("--output-dtype", &Types::output, "Default: the first input's type");
}

void declare(Flags& flags, SelfAttentionArguments& layer) {
  CLI::Option* weights = flags.operand("--weights", layer.weights, "A safetensors checkpoint");
  flags.value("--prefix", layer.prefix, "What the layer's tensor names start with")->needs(weights);
  flags.count("--heads", layer.heads, "Splits hidden evenly");
  CLI::Option* input = flags.operand("--input", layer.input, "[batch, seq, hidden]");
  flags.size("--batch", layer.batch, "Sequences", {input});
  flags.size("--seq", layer.seq, "Tokens in each", {input});
  flags.size("--hidden", layer.hidden, "Features of each token", {input, weights});
  flags.type("--weights-dtype", &Types::stored, "Round the weights to this type instead");
  flags.attention(layer.flags);
}

void declare(Flags& flags, AttentionArguments& call) {
  CLI::Option* q = flags.operand("--q,--query", call.q, "[batch, heads, q_len, dim]");
  CLI::Option* k = flags.operand("--k,--key", call.k, "[batch, kv_heads, kv_len, dim]");
  CLI::Option* v = flags.operand("--v,--value", call.v, "[batch, kv_heads, kv_len, v_dim]");
  q->needs(k);
  k->needs(v);
  v->needs(q);
  CLI::Option* starts = flags.word("--q-starts", call.q_starts, "LIST",
                                   "Offsets of sequences packed as [tokens, heads, dim]");
  flags.word("--kv-starts", call.kv_starts, "LIST", "The same for keys; default: --q-starts")
      ->needs(starts);
  flags.size("--batch", call.batch, "Sequences", {q, starts});
  flags.size("--heads", call.heads, "Query heads", {q});
  flags.size("--kv-heads", call.kv_heads, "Key and value heads; default: --heads", {q});
  flags.size("--seq", call.seq, "Tokens in each sequence", {q, starts});
  flags.size("--q-len", call.q_len, "Queries; default: --seq", {q, starts});
  flags.size("--kv-len", call.kv_len, "Keys; default: --seq", {q, starts});
  flags.size("--dim", call.dim, "Head size", {q});
  flags.size("--v-dim", call.v_dim, "Head size of the values; default: --dim", {q});
  flags.type("--kv-dtype", &Types::stored, "Round k and v to this type instead");
  flags.attention(call.flags);
}

void declare(Flags& flags, GemmArguments& call) {
  CLI::Option* a = flags.operand("--a", call.a, "[..., m, k]");
  CLI::Option* b = flags.operand("--b", call.b, "[..., k, n]");
  a->needs(b);
  b->needs(a);
  CLI::Option* c = flags.file("--c", call.c, "[..., m, n], to add to the product");
  flags.file("--bias", call.bias, "[n]");
  flags.toggle("--transpose-a", call.transpose_a, "a is stored as [..., k, m]");
  flags.toggle("--transpose-b", call.transpose_b, "b is stored as [..., n, k]");
  flags.value("--alpha", call.alpha, "Multiplies the product")->capture_default_str();
  flags.value("--beta", call.beta, "Multiplies c; default 1")->needs(c);
  flags.size("--batch", call.batch, "Products; default: no batch axis", {a});
  flags.size("--m", call.m, "Rows of the result", {a});
  flags.size("--n", call.n, "Columns of the result", {a});
  flags.size("--k", call.k, "Terms in each sum", {a});
  flags.type("--b-dtype", &Types::stored, "Round b to this type instead");
}

void declare(Flags& flags, LinearArguments& layer) {
  CLI::Option* input = flags.operand("--input", layer.input, "[..., in]");
  CLI::Option* weight = flags.operand("--weight", layer.weight, "[out, in]");
  input->needs(weight);
  flags.file("--bias", layer.bias, "[out]");
  flags.size("--rows", layer.rows, "Rows of the input", {input});
  flags.size("--in", layer.in, "Input features", {weight});
  flags.size("--out", layer.out, "Output features", {weight});
  flags.type("--weights-dtype", &Types::stored, "Round the weights to this type instead");
}

void declare(Flags& flags, SoftmaxArguments& call) {
  CLI::Option* input = flags.operand("--input", call.input, "Any shape");
  flags.value("--axis", call.axis, "Negative counts from the end")->capture_default_str();
  flags.toggle("--log", call.log, "Log-softmax");
  flags.size("--rows", call.rows, "Rows", {input});
  flags.size("--cols", call.cols, "Columns", {input});
}

template <class OperationArguments>
void add_operation(CLI::App& parent, Arguments& all, Command command, const std::string& name,
                   const std::string& help) {
  const auto operation = std::make_shared<OperationArguments>();
  CLI::App& app = *parent.add_subcommand(name, help)->group("Operations");
  app.callback([&all, command, operation] {
    all.command = command;
    all.operation = *operation;
  });
  Flags flags(app, all, command);
  declare(flags, *operation);
  app.option_defaults()->group(app.get_help_ptr()->get_group());
  flags.shared();
  flags.execution();
}

CLI::App* add_command(CLI::App& program, Arguments& all, Command command, const std::string& name,
                      const std::string& help) {
  CLI::App& app = *program.add_subcommand(name, help)->require_subcommand(0, 1);
  add_operation<SelfAttentionArguments>(app, all, command, "self-attention",
                                        "Three projections, then attention");
  add_operation<AttentionArguments>(app, all, command, "attention", "softmax(q k^T * scale) v");
  add_operation<GemmArguments>(app, all, command, "gemm", "alpha * a b + beta * c + bias");
  add_operation<LinearArguments>(app, all, command, "linear", "x weight^T + bias, packed once");
  add_operation<SoftmaxArguments>(app, all, command, "softmax", "Along one axis");
  Flags(app, all, command).execution();  // so that these may also precede the operation
  return &app;
}

// `compare` without an operation means the layer, and takes its flags.
void insert_default_operation(const CLI::App& compare, std::vector<std::string>& words) {
  if (words.empty() || words[0] != compare.get_name()) return;
  const auto operations = compare.get_subcommands({});
  const bool chosen = std::ranges::any_of(words, [&](const std::string& word) {
    return word == "-h" || word == "--help" ||
           std::ranges::any_of(operations, [&](auto* app) { return app->check_name(word); });
  });
  if (!chosen) words.insert(words.begin() + 1, operations.front()->get_name());
}

// Says which words may come next, where CLI11 would say only that one is missing or unexpected.
void require_subcommands(const CLI::App& app) {
  if (!app.get_subcommands().empty()) return require_subcommands(*app.get_subcommands().front());
  std::string names;
  for (const CLI::App* choice : app.get_subcommands({})) {
    names += text(names.empty() ? "" : ", ", choice->get_name());
  }
  if (names.empty()) return;
  const std::vector<std::string> given = app.remaining();
  refuse("expected one of ", names, " after ", app.get_name(),
         given.empty() ? "" : text(", not ", quote(given.front())), ". See --help");
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, char** argv) {
  Arguments all;
  CLI::App program("Fused attention, GEMM and softmax for CPUs.", "attnkit");
  program.set_version_flag("--version", text("attnkit ", version()));
  program.require_subcommand(0, 1);
  program.add_subcommand("info", "Show the CPU, its targets and the backends")
      ->add_flag("--json", all.json, "Print JSON");
  add_command(program, all, Command::run, "run", "Compute one operation from files");
  CLI::App* compare =
      add_command(program, all, Command::compare, "compare",
                  "Time and check every backend and target (by default, on self-attention)");

  std::vector<std::string> words(argv + 1, argv + argc);
  insert_default_operation(*compare, words);
  std::ranges::reverse(words);  // as CLI11 takes them
  try {
    program.parse(words);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    require_subcommands(program);
    refuse(error.what(), ". See --help");
  }
  require_subcommands(program);
  return all;
}

}  // namespace attnkit::cli
