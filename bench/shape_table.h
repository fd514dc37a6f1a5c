#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace attnkit::bench {

// One row of a table in bench/shapes, by column name.
struct ShapeRow {
  std::map<std::string, std::string> cells;

  const std::string& text(const std::string& column) const { return cells.at(column); }
  std::int64_t number(const std::string& column) const { return std::stoll(text(column)); }
};

std::vector<ShapeRow> read_shape_table(const std::string& name);

}  // namespace attnkit::bench
