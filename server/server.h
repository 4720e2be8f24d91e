#pragma once

#include <functional>
#include <memory>
#include <string>

namespace quantplan {

// The HTTP service. It knows of sockets and uploads; what the routes do is in routes.h.
class Server {
 public:
  using Log = std::function<void(const std::string& line)>;

  // Binds the address, or throws InputError. Port 0 takes a free one.
  Server(const std::string& host, int port, const Log& log);
  ~Server();

  [[nodiscard]] int port() const { return port_; }
  // Answers requests until Stop is called from another thread.
  void Run();
  void Stop();

 private:
  struct Http;
  std::unique_ptr<Http> http_;
  int port_ = 0;
};

}  // namespace quantplan
