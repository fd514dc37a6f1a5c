#include "support/checks.h"

#include <bit>
#include <cmath>
#include <optional>

#include "core/errors.h"

namespace attnkit::test {
namespace {

// The most that rounding to `type` moves `value`.
double rounding_error(DType type, double value) {
  if (type == DType::bf16) return 0x1p-8 * std::abs(value);
  return type == DType::f16 ? std::max(0x1p-11 * std::abs(value), 0x1p-25) : 0;
}

template <class Equal>
std::string first_mismatch(const Tensor& actual, const Values& expected, const Equal& equal) {
  const Values values = actual.values();
  if (values.size() != expected.size()) return "the sizes differ";
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (equal(values[i], expected[i])) continue;
    Dims index = actual.shape;
    auto rest = static_cast<Index>(i);
    for (int axis = actual.rank() - 1; axis >= 0; rest /= actual.shape[axis--]) {
      index[axis] = rest % actual.shape[axis];
    }
    return concat("element ", index, " of ", describe(actual), " is ", values[i], ", not ",
                  expected[i], " (off by ", values[i] - expected[i], ")");
  }
  return "";
}

Outputs run_widened(const Context& context, const std::vector<Output>& outputs, const Call& call) {
  Outputs results;
  for (const Output& output : outputs) results.push_back(output.initial.contiguous(DType::f32));
  call(context, results);
  return results;
}

std::optional<Outputs> run_on_onednn(const std::vector<Output>& outputs, const Call& call) {
  const std::optional<Context>& context = onednn();
  if (!context) return std::nullopt;
  try {
    return run_widened(*context, outputs, call);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return std::nullopt;
  }
}

Outputs run(const Context& context, const std::vector<Output>& outputs, const Call& call) {
  Outputs results;
  for (const Output& output : outputs) results.push_back(output.initial.clone());
  call(context, results);
  for (const Tensor& result : results) CHECK(result.gaps_untouched());
  return results;
}

// They last from test to test, so that their scratch holds what earlier calls left there.
const std::vector<Context>& seven_threads() {
  static const auto contexts = [] {
    std::vector<Context> made;
    for (const Subject& subject : kernel_subjects()) made.push_back(subject.context(7));
    return made;
  }();
  return contexts;
}

}  // namespace

Tolerance Tolerance::on(const Subject& subject) const {
  return {.absolute = absolute + (subject.bf16_hardware ? with_bf16_hardware : 0),
          .relative = relative};
}

std::string difference(const Tensor& actual, const Values& expected, const Tolerance& tolerance) {
  const bool exact = tolerance.absolute == 0 && tolerance.relative == 0;
  return first_mismatch(actual, expected, [&](double got, double wanted) {
    if (std::isnan(wanted)) return std::isnan(got);
    if (std::isinf(wanted) || exact) return got == wanted;
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(wanted);
    return std::abs(got - wanted) <=
           allowed + rounding_error(actual.dtype, std::abs(wanted) + allowed);
  });
}

std::string bit_difference(const Tensor& actual, const Tensor& expected) {
  return first_mismatch(actual, expected.values(), [](float got, float wanted) {
    return std::bit_cast<std::uint32_t>(got) == std::bit_cast<std::uint32_t>(wanted) ||
           (std::isnan(got) && std::isnan(wanted));
  });
}

double relative_l2_error(const Tensor& actual, const Tensor& expected) {
  const Values got = actual.values();
  const Values wanted = expected.values();
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const double value = wanted[i];
    error += (got.at(i) - value) * (got.at(i) - value);
    norm += value * value;
  }
  return std::sqrt(error / norm);
}

std::string wrong_error(const std::function<void()>& call, ErrorCode code,
                        std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.code() != code) return concat("the wrong code came with: ", message);
    for (const std::string_view word : words) {
      if (!message.contains(word)) {
        return concat("\"", word, "\" is missing from: ", message);
      }
    }
    return "";
  }
  return "nothing was thrown";
}

std::string describe(const View& view) {
  return concat(view.dtype, view.shape, " by ", view.strides);
}

void check_against_oracles(const std::vector<Output>& outputs, const Call& call) {
  const Outputs by_reference = run_widened(reference(), outputs, call);
  const std::optional<Outputs> by_onednn = run_on_onednn(outputs, call);
  for (std::size_t s = 0; s < kernel_subjects().size(); ++s) {
    const Subject& subject = kernel_subjects()[s];
    CAPTURE(subject.name);
    const Outputs one = run(subject.context(1), outputs, call);  // whose scratch is all NaN
    const Outputs seven = run(seven_threads()[s], outputs, call);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tolerance tolerance = outputs[i].tolerance.on(subject);
      CHECK_CLOSE(one[i], by_reference[i].values(), tolerance);
      CHECK_SAME_BITS(seven[i], one[i]);
      if (!by_onednn) continue;
      INFO("against oneDNN, which has errors of its own");
      CHECK_CLOSE(one[i], (*by_onednn)[i].values(),
                  {.absolute = 2 * tolerance.absolute, .relative = 2 * tolerance.relative});
    }
  }
}

void for_each_context(const std::vector<Subject>& subjects,
                      const std::function<void(const Context&)>& body) {
  for (const Subject& subject : subjects) {
    CAPTURE(subject.name);
    body(subject.context());
  }
}

void check_passed(const std::string& fault, const char* file, int line) {
  if (fault.empty()) {
    CHECK(fault.empty());  // so that doctest counts it
  } else {
    ADD_FAIL_CHECK_AT(file, line, fault);
  }
}

}  // namespace attnkit::test
