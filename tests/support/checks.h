// Comparing results. The functions that return text return "" for a pass, or else the first fault.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "attnkit/attnkit.h"
#include "support/random.h"
#include "support/subjects.h"
#include "support/tensor.h"

namespace attnkit::test {

// What each element may be off by, beyond the rounding of its own type.
struct Tolerance {
  double absolute = 0;
  double relative = 1e-6;
  double with_bf16_hardware = 0;  // added to `absolute` where Subject::bf16_hardware is set

  Tolerance on(const Subject& subject) const;
};

// NaN and infinities must match exactly.
std::string difference(const Tensor& actual, const Values& expected, const Tolerance& tolerance);
std::string bit_difference(const Tensor& actual, const Tensor& expected);
double relative_l2_error(const Tensor& actual, const Tensor& expected);

// Passes if `call` throws an Error with this code whose message holds all of `words`.
std::string wrong_error(const std::function<void()>& call, ErrorCode code,
                        std::initializer_list<std::string_view> words);

std::string describe(const View& view);

struct Output {
  Tensor initial;  // gives the type, the layout and the contents before the call
  Tolerance tolerance;
};
using Outputs = std::vector<Tensor>;
using Call = std::function<void(const Context&, const Outputs&)>;

// Runs `call` on every kernel subject. Each result must agree with the reference backend's, and
// with oneDNN's unless that declines; must have the same bits on 1 thread and on 7; and must leave
// the gaps in the outputs alone.
void check_against_oracles(const std::vector<Output>& outputs, const Call& call);

// Runs `body` with a Context of each subject, and names the subject if it fails.
void for_each_context(const std::vector<Subject>& subjects,
                      const std::function<void(const Context&)>& body);

void check_passed(const std::string& fault, const char* file, int line);

}  // namespace attnkit::test

#define CHECK_PASSED(...) ::attnkit::test::check_passed(__VA_ARGS__, __FILE__, __LINE__)
#define CHECK_CLOSE(...) CHECK_PASSED(::attnkit::test::difference(__VA_ARGS__))
#define CHECK_EXACTLY(...) CHECK_CLOSE(__VA_ARGS__, {.relative = 0})
#define CHECK_SAME_BITS(...) CHECK_PASSED(::attnkit::test::bit_difference(__VA_ARGS__))
// CHECK_ERROR(statement, code, words of the message...)
#define CHECK_ERROR(statement, code, ...) \
  CHECK_PASSED(::attnkit::test::wrong_error([&] { statement; }, ErrorCode::code, {__VA_ARGS__}))
