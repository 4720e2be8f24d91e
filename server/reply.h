#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <stdexcept>
#include <string>

namespace quantplan {

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers;
  std::filesystem::path file;  // If set, it is sent as the body.

  [[nodiscard]] bool ok() const { return status < 300; }
};

// A failure that has an HTTP status of its own.
struct Refusal : std::runtime_error {
  Refusal(int status, const std::string& detail) : runtime_error(detail), status(status) {}
  int status;
};

inline constexpr const char* kProblemType = "application/problem+json";

// RFC 9457 problem documents.
Reply Problem(int status, const std::string& detail);
Reply Problem(int status, const std::string& detail, const nlohmann::ordered_json& extensions);
Reply DiskFull();
Reply ProblemOf(const std::exception& error);
// For work that was ended from outside. `cause` is "time_limit", "memory_limit" and the like.
Reply Aborted(int status, const std::string& cause, const std::string& detail);

}  // namespace quantplan
