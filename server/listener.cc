#include "server/listener.h"

#include <format>

namespace quantplan {
namespace {

thread_local Connection* current_connection = nullptr;

class OnListeningThread : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> admit) override {
    admit();
    return true;
  }
  void shutdown() override {}
};

Reply TooManyConnections() {
  return Problem(503, std::format("the server is at its limit of {} connections: try again shortly",
                                  kMostConnections));
}

}  // namespace

Listener::Listener(const ServerSettings& settings) : most_lag_seconds_(settings.client_seconds) {
  new_task_queue = [] { return new OnListeningThread; };
  set_keep_alive_timeout(std::min<time_t>(keep_alive_timeout_sec_, settings.client_seconds));
  set_tcp_nodelay(true);
  // The library's default also sets SO_REUSEPORT, which lets two servers share a port unnoticed.
  set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
}

Connection& Listener::Current() { return *current_connection; }

bool Listener::IsSending() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(connections_, &Connection::IsSending);
}

void Listener::Close(const Reply& refusal) {
  stop();
  std::unique_lock lock(mutex_);
  for (Connection& connection : connections_) connection.CutOff(refusal);
  one_closed_.wait(lock, [&] { return connections_.empty(); });
}

bool Listener::MakeRoom() {
  if (std::ssize(connections_) < kMostConnections) return true;
  int places_taken = 0;
  Connection* slowest = nullptr;
  std::optional<double> most_lag;
  for (Connection& connection : connections_) {
    if (connection.WhyCutOff()) continue;  // It is on its way out.
    ++places_taken;
    const std::optional<double> lag = connection.LagWhileWaiting();
    if (lag > most_lag) {
      most_lag = lag;
      slowest = &connection;
    }
  }
  if (places_taken < kMostConnections) return true;
  if (slowest) slowest->CutOff(TooManyConnections());
  return slowest != nullptr;
}

bool Listener::process_and_close_socket(socket_t socket) {
  const std::scoped_lock lock(mutex_);
  const bool is_admitted = svr_sock_ != INVALID_SOCKET && MakeRoom();
  const auto connection =
      connections_.emplace(connections_.end(), Descriptor(socket), most_lag_seconds_);
  if (!is_admitted) {
    connection->CutOff(TooManyConnections());
    connection->SendRefusal();
    connections_.erase(connection);
    return false;
  }
  std::thread([this, connection] {
    Serve(*connection);
    const std::scoped_lock lock(mutex_);
    connections_.erase(connection);
    one_closed_.notify_all();
  }).detach();
  return true;
}

void Listener::Serve(Connection& connection) {
  current_connection = &connection;
  std::string remote_address;
  std::string local_address;
  int remote_port = 0;
  int local_port = 0;
  connection.get_remote_ip_and_port(remote_address, remote_port);
  connection.get_local_ip_and_port(local_address, local_port);
  for (size_t left = keep_alive_max_count_; left > 0; --left) {
    if (!connection.AwaitRequest(static_cast<double>(keep_alive_timeout_sec_))) break;
    bool is_closed = false;
    const bool is_answered = process_request(connection, remote_address, remote_port, local_address,
                                             local_port, left == 1, is_closed, nullptr);
    if (!is_answered || is_closed || connection.WhyCutOff()) break;
  }
  connection.SendRefusal();
}

}  // namespace quantplan
