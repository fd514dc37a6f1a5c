#include "output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "formats/text.h"

namespace attnkit::cli {
namespace {

namespace fs = std::filesystem;

// The temporary files of the result and of its LSE, for the signal handler.
std::array<std::atomic<const char*>, 2> temporaries;

void replace_temporary(const char* from, const char* to) {
  for (auto& slot : temporaries) {
    const char* expected = from;
    if (slot.compare_exchange_strong(expected, to)) return;
  }
}

void remove_temporaries_and_die(int signal) {
  for (const auto& slot : temporaries) {
    if (const char* path = slot.load()) unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void remove_temporaries_on_interrupt() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    // What nohup ignores stays ignored.
    if (std::signal(signal, remove_temporaries_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

// Unlike weakly_canonical alone, it follows a link to a file that does not exist yet.
fs::path follow_links(fs::path path) {
  while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
  return fs::weakly_canonical(fs::absolute(path));
}

fs::perms new_file_permissions() {
  const mode_t mask = umask(0);
  umask(mask);
  return static_cast<fs::perms>(0666 & ~mask);
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : name_(quote(path)), destination_(path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  const bool exists = fs::exists(status);
  if (error && error != std::errc::no_such_file_or_directory) refuse_write(error.value());
  if (exists && !fs::is_regular_file(status)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) refuse_write(errno);
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) refuse_write(errno);
  permissions_ = exists ? status.permissions() : new_file_permissions();
  destination_ = follow_links(path);
  temporary_ = destination_.parent_path() / ".attnkit-XXXXXX";
  remove_temporaries_on_interrupt();
  replace_temporary(nullptr, temporary_.c_str());
  descriptor_ = mkstemp(temporary_.data());
  if (descriptor_ < 0) {
    replace_temporary(temporary_.c_str(), nullptr);
    refuse_write(errno);
  }
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (temporary_.empty()) return;
  unlink(temporary_.c_str());
  replace_temporary(temporary_.c_str(), nullptr);
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) refuse_write(errno);
    bytes.remove_prefix(written);
  }
}

void OutputFile::flush() {
  if (temporary_.empty()) return;
  fchmod(descriptor_, static_cast<mode_t>(permissions_));  // some file systems have no modes
  if (fsync(descriptor_) != 0) refuse_write(errno);
}

void OutputFile::commit() {
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) refuse_write(errno);
  replace_temporary(temporary_.c_str(), nullptr);
  temporary_.clear();
}

void OutputFile::refuse_write(int error_number) const {
  refuse("cannot write ", name_, ": ", std::strerror(error_number));
}

}  // namespace attnkit::cli
