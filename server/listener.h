// Gives each connection a thread, and decides who has to leave when there are too many.
//
// In a pool of threads, callers who wait for their plans would keep /healthz from being answered.
#pragma once

#include <condition_variable>
#include <list>

#include "server/connection.h"
#include "server/settings.h"

namespace quantplan {

class Listener : public httplib::Server {
 public:
  explicit Listener(const ServerSettings& settings);

  // The connection that the calling thread serves. The library does not pass it to handlers.
  static Connection& Current();

  // Whether an answer is on its way to any client.
  bool IsSending();
  // Stops listening, cuts every client off with this answer, and returns when all have gone.
  void Close(const Reply& refusal);

 private:
  // The library calls this on the listening thread, for each socket that it accepts.
  bool process_and_close_socket(socket_t socket) override;
  // Cuts off the client that lags most, if no place is free. False if there is still none.
  bool MakeRoom();
  void Serve(Connection& connection);

  const double most_lag_seconds_;
  std::mutex mutex_;
  std::condition_variable one_closed_;
  std::list<Connection> connections_;
};

}  // namespace quantplan
