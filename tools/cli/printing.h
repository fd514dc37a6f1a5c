// The two forms of standard output.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace attnkit::cli {

using Json = nlohmann::ordered_json;
void print_json(const Json& document);

// The first row is the heading. Columns from `first_number` on are aligned right. A row that is
// shorter than the heading ends in a remark, which may run past its column.
using Table = std::vector<std::vector<std::string>>;
void print_table(const Table& rows, std::size_t first_number);

}  // namespace attnkit::cli
