#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace quantplan {

// A request, once it is received.
struct Call {
  // From the query, then from the parts that are not files, in their order.
  std::vector<std::pair<std::string, std::string>> fields;
  // The parts that the route takes as files. A bare body stands for the first of them.
  std::map<std::string, std::filesystem::path> files;
};

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
};

struct Route {
  std::string path;
  std::vector<std::string> file_parts;
  // Throws std::invalid_argument on bad input.
  Reply (*answer)(const Call&);
};

// All take POST.
const std::vector<Route>& Routes();

// An RFC 9457 problem document.
Reply Problem(int status, const std::string& detail);

}  // namespace quantplan
