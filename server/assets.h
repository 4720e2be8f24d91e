// What is compiled into the program, so that it needs no file beside it.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace quantplan {

// The page and the example that it offers, by their paths below "/".
std::map<std::string, std::string_view> PageFiles();
// The OpenAPI document, but for the routes that run tasks.
std::string_view OpenApiOutline();
const char* Version();

}  // namespace quantplan
