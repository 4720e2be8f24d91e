#pragma once

#include <string_view>

namespace quantplan {

// Reads any bytes as samples and as labels, and returns whether they were either. Throws
// std::logic_error if what is accepted does not fit the inputs, or a refusal names no file.
bool TryData(std::string_view bytes);

}  // namespace quantplan
