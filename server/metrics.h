#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace quantplan {

// What /metrics tells. Labels must come from a fixed set, and never from a client.
class Metrics {
 public:
  void CountRequest(const std::string& route, int status, double seconds);
  void CountJob(const std::string& end_state);

  // In Prometheus' text format.
  std::string Text(int queued, int running);

 private:
  static constexpr std::array kBounds = {0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0};

  struct Route {
    std::map<int, int64_t> by_status;
    std::array<int64_t, kBounds.size()> within{};
    double seconds = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Route> routes_;
  std::map<std::string, int64_t> jobs_ = {{"cancelled", 0}, {"done", 0}, {"failed", 0}};
};

}  // namespace quantplan
