#pragma once

#include "arguments.h"

namespace attnkit::cli {

void info(const Arguments& arguments);
void run(const Arguments& arguments);
// Whether every backend agreed with the reference.
bool compare(const Arguments& arguments);

}  // namespace attnkit::cli
