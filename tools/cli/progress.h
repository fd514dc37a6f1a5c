#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace attnkit::cli {

// If stderr is a terminal and the work lasts, shows the current step and the time so far on one
// line, which it clears at the end.
class Progress {
 public:
  Progress();
  void step(std::string name);

 private:
  void show_until(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::string step_ = "reading";
  std::jthread ticker_;
};

}  // namespace attnkit::cli
