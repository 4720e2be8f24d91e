#pragma once

#include <string>

namespace quantplan {

// Names come from users' files and need not be UTF-8. An indent of -1 gives one line.
template <typename Json>
std::string JsonText(const Json& json, int indent = 1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace quantplan
