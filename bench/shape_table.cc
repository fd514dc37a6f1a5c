#include "bench/shape_table.h"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace attnkit::bench {

std::vector<ShapeRow> read_shape_table(const std::string& name) {
  const std::string path = ATTNKIT_SHAPES "/" + name + ".csv";
  std::ifstream file(path);
  std::string header;
  if (!(file >> header)) throw std::runtime_error("cannot read " + path);
  std::vector<ShapeRow> rows;
  for (std::string line; file >> line;) {
    std::istringstream columns(header);
    std::istringstream cells(line);
    ShapeRow& row = rows.emplace_back();
    for (std::string column; std::getline(columns, column, ',');) {
      std::getline(cells, row.cells[column], ',');
    }
  }
  return rows;
}

}  // namespace attnkit::bench
