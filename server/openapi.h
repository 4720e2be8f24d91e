#pragma once

#include <string>

namespace quantplan {

// openapi.json, completed with a route for each kind of task and the options that it takes.
std::string OpenApiDocument();

}  // namespace quantplan
