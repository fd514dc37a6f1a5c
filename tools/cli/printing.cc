#include "printing.h"

#include <algorithm>
#include <iostream>

namespace attnkit::cli {

void print_json(const Json& document) {
  std::cout << document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

void print_table(const Table& rows, std::size_t first_number) {
  std::vector<std::size_t> widths(rows.front().size());
  const auto aligned_cells = [&](const auto& row) {
    return row.size() < widths.size() ? row.size() - 1 : widths.size();
  };
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < aligned_cells(row); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(i < aligned_cells(row) ? widths[i] - row[i].size() : 0, ' ');
      line += (i < first_number ? row[i] + padding : padding + row[i]) + "  ";
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

}  // namespace attnkit::cli
