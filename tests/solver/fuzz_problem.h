#pragma once

#include <string_view>

namespace gp::testing {

// Reads, solves and prints any bytes, and returns whether they were a problem. Throws
// std::logic_error if reading fails without a location, or if the answer is malformed.
bool TryProblem(std::string_view bytes);

}  // namespace gp::testing
