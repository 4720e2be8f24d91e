#include "server/reply.h"

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "src/base/json_text.h"

namespace quantplan {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kRetrySeconds = 2;

// The planner reports a failed write as bad input, in a message that ends with the system's reason.
bool IsFullDisk(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  for (const int code : {ENOSPC, EDQUOT}) {
    if (system ? system->code().value() == code
               : std::string_view(error.what()).ends_with(std::strerror(code)))
      return true;
  }
  return false;
}

}  // namespace

Reply Problem(int status, const std::string& detail, const Json& extensions) {
  static const std::map<int, std::string> kTitles = {{400, "Bad Request"},
                                                     {401, "Unauthorized"},
                                                     {403, "Forbidden"},
                                                     {404, "Not Found"},
                                                     {405, "Method Not Allowed"},
                                                     {408, "Request Timeout"},
                                                     {409, "Conflict"},
                                                     {413, "Content Too Large"},
                                                     {415, "Unsupported Media Type"},
                                                     {416, "Range Not Satisfiable"},
                                                     {422, "Unprocessable Content"},
                                                     {500, "Internal Server Error"},
                                                     {501, "Not Implemented"},
                                                     {503, "Service Unavailable"},
                                                     {507, "Insufficient Storage"}};
  Json json = {{"type", "about:blank"},
               {"title", kTitles.contains(status) ? kTitles.at(status) : "Error"},
               {"status", status},
               {"detail", detail}};
  json.update(extensions);
  Reply reply{status, JsonText(json), kProblemType};
  if (status == 401) reply.headers["WWW-Authenticate"] = "Bearer";
  if (status == 503) reply.headers["Retry-After"] = std::to_string(kRetrySeconds);
  return reply;
}

Reply Problem(int status, const std::string& detail) {
  return Problem(status, detail, Json::object());
}

Reply Aborted(int status, const std::string& cause, const std::string& detail) {
  return Problem(status, detail, {{"cause", cause}});
}

Reply DiskFull() {
  return Aborted(507, "disk_full", "the disk is full: delete finished jobs, or free some space");
}

Reply ProblemOf(const std::exception& error) {
  if (IsFullDisk(error)) return DiskFull();
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error))
    return Problem(refusal->status, error.what());
  return Problem(dynamic_cast<const std::invalid_argument*>(&error) ? 400 : 500, error.what());
}

}  // namespace quantplan
