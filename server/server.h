#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/settings.h"

namespace quantplan {

// The HTTP service. It knows of sockets and headers; what the routes do is in routes.h.
class Server {
 public:
  using Log = std::function<void(const std::string& line)>;

  // Binds the address, opens the data folder and starts to answer, or throws InputError.
  Server(const ServerSettings& settings, const Log& log);
  // Abandons the work under way. Accepted jobs stay in the data folder, to run at the next start.
  ~Server();

  [[nodiscard]] int port() const;
  // Refuses new work, and returns when that under way is done or has had its time.
  void Drain(const ShouldStop& should_stop);

 private:
  class Http;
  std::unique_ptr<Http> http_;
};

}  // namespace quantplan
