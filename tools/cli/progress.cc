#include "progress.h"

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <utility>

#include "formats/text.h"

namespace attnkit::cli {

Progress::Progress() {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([this](const std::stop_token& stop) { show_until(stop); });
}

void Progress::step(std::string name) {
  const std::scoped_lock lock(mutex_);
  step_ = std::move(name);
}

void Progress::show_until(const std::stop_token& stop) {
  constexpr std::string_view kClearLine = "\r\x1b[K";
  constexpr std::chrono::milliseconds kTick(500);
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  bool shown = false;
  while (!stopped_.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
    const auto seconds = (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1);
    std::cerr << text(kClearLine, "[", seconds, " s] ", step_);
    shown = true;
  }
  if (shown) std::cerr << kClearLine;
}

}  // namespace attnkit::cli
