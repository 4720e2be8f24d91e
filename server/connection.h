// One client's socket, with a bound on how long the server waits for that client.
//
// A connection's lag grows by the time that the server spends waiting for it, and shrinks by a
// second for every kilobyte that moves, though never below zero. So one deadline on the lag ends
// both a silent client and one that trickles, and spares a large file on a slow link.
#pragma once

#include <httplib.h>

#include <array>
#include <chrono>
#include <mutex>
#include <optional>

#include "server/disk.h"
#include "server/reply.h"

namespace quantplan {

// One thread serves it. Others may call the methods that say so.
class Connection final : public httplib::Stream {
 public:
  Connection(Descriptor socket, double most_lag_seconds);

  // False if the client has left, has stayed idle, or is cut off.
  bool AwaitRequest(double idle_seconds);
  [[nodiscard]] bool ClientHasGone() const;
  // Tells a client that is cut off why, unless its request already has an answer.
  void SendRefusal();

  // From any thread. Nothing more is read, and writing has one more second.
  void CutOff(const Reply& refusal);
  // From any thread. The refusal, if it has been cut off.
  [[nodiscard]] std::optional<Reply> WhyCutOff() const;
  // From any thread. The lag in seconds, if the server is now waiting for this client.
  [[nodiscard]] std::optional<double> LagWhileWaiting() const;
  // From any thread.
  [[nodiscard]] bool IsSending() const { return is_sending_; }

  [[nodiscard]] bool is_readable() const override { return !unread_.empty(); }
  [[nodiscard]] bool wait_readable() const override { return is_readable() || WaitFor(POLLIN); }
  [[nodiscard]] bool wait_writable() const override { return WaitFor(POLLOUT); }
  ssize_t read(char* data, size_t size) override;
  ssize_t write(const char* data, size_t size) override;
  void get_remote_ip_and_port(std::string& ip, int& port) const override;
  void get_local_ip_and_port(std::string& ip, int& port) const override;
  [[nodiscard]] socket_t socket() const override { return socket_.get(); }
  [[nodiscard]] time_t duration() const override { return 0; }  // Only clients ask.

 private:
  using Clock = std::chrono::steady_clock;

  bool WaitFor(short event, double most_seconds = INFINITY) const;
  [[nodiscard]] bool MayWaitFor(short event) const;
  void CountBytes(ssize_t bytes);

  const Descriptor socket_;
  const double most_lag_seconds_;
  std::array<char, 1 << 16> buffer_{};
  std::string_view unread_;
  bool has_written_ = false;  // During this request.
  std::atomic<bool> is_sending_ = false;

  // The library's interface waits in const methods.
  mutable std::mutex mutex_;
  mutable double lag_seconds_ = 0;  // Without the wait that is under way.
  mutable std::optional<Clock::time_point> waiting_since_;
  std::optional<Reply> refusal_;
  Clock::time_point cut_off_at_;
};

}  // namespace quantplan
