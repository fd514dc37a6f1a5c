#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace attnkit::cli {

// A file that is written whole or not at all: the bytes go to a temporary file beside it, which an
// error or an interrupt removes. A symbolic link is followed. A device or a pipe is written as it
// is.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Absolute, with every link followed.
  const std::filesystem::path& destination() const { return destination_; }

  void write(std::string_view bytes);
  // Waits until the disk has the bytes, which is when a full one may first say so.
  void flush();
  void commit();

 private:
  [[noreturn]] void refuse_write(int error_number) const;

  std::string name_;
  std::filesystem::path destination_;
  std::string temporary_;  // empty for a device or a pipe
  std::filesystem::perms permissions_{};
  int descriptor_ = -1;
};

}  // namespace attnkit::cli
