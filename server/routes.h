// What the server does, apart from HTTP's sockets and syntax.
#pragma once

#include <atomic>

#include "server/jobs.h"
#include "server/lanes.h"
#include "server/upload.h"

namespace quantplan {

struct Call {
  Fields query;
  bool prefers_async = false;
  ShouldStop client_has_gone;
  // Feeds the body to the upload, or throws.
  std::function<void(const TaskKind&, Upload&)> receive;
};

struct Service;

struct Route {
  using Arguments = std::vector<std::string>;

  std::string method;
  std::string pattern;  // As "/jobs/{id}".
  std::function<Reply(Service&, const Call&, const Arguments&)> answer;
  bool is_public = false;  // It needs no token.
  bool takes_body = false;
};

struct RouteMatch {
  const Route* route = nullptr;
  Route::Arguments arguments;
  std::string other_methods;  // That the path takes.
};

RouteMatch FindRoute(const std::string& method, const std::string& path);

Reply ShuttingDown();

// As RFC 3339 has it, from seconds since 1970.
std::string TimeText(double seconds);

// All that the routes share.
struct Service {
  // `settings.data` must be set.
  explicit Service(ServerSettings given) : settings(std::move(given)) {}

  const ServerSettings settings;
  Metrics metrics;
  Store store{settings.data};
  Jobs jobs{settings, store, metrics};
  Slots waiting_callers{kMostWaitingCallers, 0};
  Lanes lanes{settings, waiting_callers};

  std::atomic<int> callers = 0;           // Whose tasks are being received or waited for.
  std::atomic<bool> draining = false;     // New tasks are refused.
  std::atomic<bool> out_of_time = false;  // Those under way are abandoned too.
};

}  // namespace quantplan
