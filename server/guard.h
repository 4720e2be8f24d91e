// Who may call. Any web page can make its visitor's browser send requests to a local port, either
// openly, which Origin gives away, or by pointing its own name at it, which Host does.
#pragma once

#include <set>
#include <string>

#include "server/settings.h"

namespace quantplan {

class Guard {
 public:
  // Throws InputError if the server would be open to other machines without a token.
  explicit Guard(const ServerSettings& settings);

  // Each takes headers' values, and throws a Refusal. `local_address` is the one connected to.
  void CheckSite(const std::string& host, const std::string& origin,
                 const std::string& local_address) const;
  void CheckToken(const std::string& authorization) const;

 private:
  std::string token_;
  std::set<std::string> allowed_names_;
  std::set<std::string> own_names_;
};

}  // namespace quantplan
