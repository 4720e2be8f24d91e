#include "server/connection.h"

#include <format>

#include "server/clock.h"

namespace quantplan {
namespace {

// Far below any real link, and far above a client that sends a byte now and then.
constexpr double kLeastBytesPerSecond = 1000;
constexpr double kLastWriteSeconds = 1;
constexpr int kPollMilliseconds = 100;
// The kernel would otherwise take megabytes for each client that reads nothing, and a few hundred
// of those use up the memory that it has for all sockets.
constexpr int kMostUnsentBytes = 128 << 10;

}  // namespace

Connection::Connection(Descriptor socket, double most_lag_seconds)
    : socket_(std::move(socket)), most_lag_seconds_(most_lag_seconds) {
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMostUnsentBytes,
             sizeof kMostUnsentBytes);
}

bool Connection::AwaitRequest(double idle_seconds) {
  has_written_ = false;
  is_sending_ = false;
  const bool has_arrived = is_readable() || WaitFor(POLLIN, idle_seconds);
  const std::scoped_lock lock(mutex_);
  lag_seconds_ = 0;
  return has_arrived && !refusal_;
}

bool Connection::ClientHasGone() const {
  pollfd hang_up{socket(), POLLRDHUP};
  return poll(&hang_up, 1, 0) > 0;
}

void Connection::SendRefusal() {
  const std::optional<Reply> refusal = WhyCutOff();
  if (!refusal || has_written_) return;
  std::string text =
      std::format("HTTP/1.1 {} {}\r\n", refusal->status, httplib::status_message(refusal->status));
  for (const auto& [name, value] : refusal->headers) text += std::format("{}: {}\r\n", name, value);
  text += std::format("Content-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
                      refusal->content_type, refusal->body.size(), refusal->body);
  send(socket(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Connection::CutOff(const Reply& refusal) {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return;
  refusal_ = refusal;
  cut_off_at_ = Clock::now();
  shutdown(socket(), SHUT_RD);  // This wakes a thread that waits to read.
}

std::optional<Reply> Connection::WhyCutOff() const {
  const std::scoped_lock lock(mutex_);
  return refusal_;
}

std::optional<double> Connection::LagWhileWaiting() const {
  const std::scoped_lock lock(mutex_);
  if (!waiting_since_) return std::nullopt;
  return lag_seconds_ + SecondsSince(*waiting_since_);
}

bool Connection::MayWaitFor(short event) const {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return event == POLLOUT && SecondsSince(cut_off_at_) < kLastWriteSeconds;
  return lag_seconds_ < most_lag_seconds_;
}

bool Connection::WaitFor(short event, double most_seconds) const {
  const Clock::time_point start = Clock::now();
  bool is_ready = false;
  while (!is_ready && MayWaitFor(event) && SecondsSince(start) < most_seconds) {
    const Clock::time_point tick = Clock::now();
    std::unique_lock lock(mutex_);
    waiting_since_ = tick;
    lock.unlock();
    pollfd client{socket(), event};
    is_ready = poll(&client, 1, kPollMilliseconds) > 0;
    lock.lock();
    lag_seconds_ += SecondsSince(tick);
    waiting_since_.reset();
  }
  return is_ready;
}

void Connection::CountBytes(ssize_t bytes) {
  const std::scoped_lock lock(mutex_);
  lag_seconds_ = std::max(lag_seconds_ - static_cast<double>(bytes) / kLeastBytesPerSecond, 0.0);
}

ssize_t Connection::read(char* data, size_t size) {
  is_sending_ = false;
  if (!wait_readable()) {
    CutOff(Problem(408, std::format("the request came too slowly: it fell {} s behind a kilobyte a "
                                    "second, the limit that `serve --client-seconds` sets",
                                    most_lag_seconds_)));
    return -1;
  }
  if (unread_.empty()) {
    const ssize_t received = recv(socket(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (received <= 0) return WhyCutOff() ? -1 : received;
    CountBytes(received);
    unread_ = {buffer_.data(), static_cast<size_t>(received)};
  }
  const size_t copied = unread_.copy(data, size);
  unread_.remove_prefix(copied);
  return static_cast<ssize_t>(copied);
}

ssize_t Connection::write(const char* data, size_t size) {
  has_written_ = true;
  is_sending_ = true;
  while (wait_writable()) {
    const ssize_t sent = send(socket(), data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0) CountBytes(sent);
    if (sent >= 0 || errno != EAGAIN) return sent;
  }
  return -1;
}

void Connection::get_remote_ip_and_port(std::string& ip, int& port) const {
  httplib::detail::get_remote_ip_and_port(socket(), ip, port);
}

void Connection::get_local_ip_and_port(std::string& ip, int& port) const {
  httplib::detail::get_local_ip_and_port(socket(), ip, port);
}

}  // namespace quantplan
