#include "support/subjects.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "internal/amx_model.h"

#ifdef ATTNKIT_ONEDNN
#include "attnkit/onednn.h"
#endif

namespace attnkit::test {
namespace {

std::vector<Subject> list_kernel_subjects() {
  std::vector<Subject> subjects;
  for (const TargetInfo& target : all_targets()) {
    if (!target.usable) {
      std::cout << "SKIPPED target " << target.name << ": " << target.reason << '\n';
      continue;
    }
    subjects.push_back({.name = target.name,
                        .options = {.target = target.name},
                        .bf16_hardware = target.name == "amx" || target.name.ends_with("bf16")});
  }
  if (amx_model_kernels() != nullptr) {
    subjects.push_back(
        {.name = "amx_model", .options = {.backend = amx_model_backend()}, .bf16_hardware = true});
  }
  return subjects;
}

std::vector<Subject> chosen_kernel_subjects() {
  std::vector<Subject> subjects = list_kernel_subjects();
  if (const char* only = std::getenv("ATTNKIT_TEST_TARGET")) {
    std::erase_if(subjects, [&](const Subject& subject) { return subject.name != only; });
  }
  if (subjects.empty()) throw std::runtime_error("there is no usable target to test");
  for (const Subject& subject : subjects) std::cout << "testing target " << subject.name << '\n';
  std::cout.flush();  // or a forked child would print it again
  return subjects;
}

}  // namespace

Context Subject::context(int threads) const {
  ContextOptions chosen = options;
  chosen.threads = threads;
  return Context(chosen);
}

Context Subject::serial_context(int threads) const {
  ContextOptions chosen = options;
  chosen.threads = threads;
  chosen.parallel_for = [](std::size_t count, void (*task)(void*, std::size_t), void* argument) {
    while (count > 0) task(argument, --count);
  };
  return Context(chosen);
}

const std::vector<Subject>& kernel_subjects() {
  static const std::vector<Subject> subjects = chosen_kernel_subjects();
  return subjects;
}

const std::vector<Subject>& all_subjects() {
  static const std::vector<Subject> subjects = [] {
    std::vector<Subject> all = {{.name = "reference", .options = {.backend = reference_backend()}}};
    all.append_range(kernel_subjects());
    return all;
  }();
  return subjects;
}

const Context& reference() {
  static const Context context({.backend = reference_backend(), .threads = 1});
  return context;
}

const std::optional<Context>& onednn() {
#ifdef ATTNKIT_ONEDNN
  static const std::optional context = Context({.backend = onednn_backend(), .threads = 1});
#else
  static const std::optional<Context> context;
#endif
  return context;
}

int rounds(int usual) {
  const char* percent = std::getenv("ATTNKIT_TEST_EFFORT");
  return percent == nullptr ? usual : std::max(1, usual * std::stoi(percent) / 100);
}

}  // namespace attnkit::test
