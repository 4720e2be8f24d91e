#include "server/metrics.h"

#include <unistd.h>

#include <format>

#include "server/disk.h"

namespace quantplan {
namespace {

std::string Heading(std::string_view name, std::string_view type, std::string_view help) {
  return std::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

}  // namespace

void Metrics::CountRequest(const std::string& route, int status, double seconds) {
  const std::scoped_lock lock(mutex_);
  Route& counts = routes_[route];
  ++counts.by_status[status];
  counts.seconds += seconds;
  for (size_t i = 0; i < kBounds.size(); ++i) counts.within[i] += seconds <= kBounds[i];
}

void Metrics::CountJob(const std::string& end_state) {
  const std::scoped_lock lock(mutex_);
  ++jobs_[end_state];
}

std::string Metrics::Text(int queued, int running) {
  const std::scoped_lock lock(mutex_);
  std::string requests = Heading("quantplan_requests_total", "counter", "Requests answered.");
  std::string times = Heading("quantplan_request_seconds", "histogram", "Time to the answer.");
  for (const auto& [route, counts] : routes_) {
    const std::string label = std::format("route=\"{}\"", route);
    int64_t all = 0;
    for (const auto& [status, count] : counts.by_status) {
      requests +=
          std::format("quantplan_requests_total{{{},status=\"{}\"}} {}\n", label, status, count);
      all += count;
    }
    for (size_t i = 0; i < kBounds.size(); ++i) {
      times += std::format("quantplan_request_seconds_bucket{{{},le=\"{}\"}} {}\n", label,
                           kBounds[i], counts.within[i]);
    }
    times += std::format(
        "quantplan_request_seconds_bucket{{{0},le=\"+Inf\"}} {1}\n"
        "quantplan_request_seconds_sum{{{0}}} {2}\nquantplan_request_seconds_count{{{0}}} {1}\n",
        label, all, counts.seconds);
  }
  std::string jobs = Heading("quantplan_jobs_ended_total", "counter", "Jobs that have ended.");
  for (const auto& [state, count] : jobs_)
    jobs += std::format("quantplan_jobs_ended_total{{state=\"{}\"}} {}\n", state, count);
  jobs += Heading("quantplan_jobs", "gauge", "Jobs that have not ended.") +
          std::format("quantplan_jobs{{state=\"queued\"}} {}\n", queued) +
          std::format("quantplan_jobs{{state=\"running\"}} {}\n", running);
  return requests + times + jobs +
         Heading("process_resident_memory_bytes", "gauge", "Of the server, without its workers.") +
         std::format("process_resident_memory_bytes {}\n", ResidentBytes(getpid()));
}

}  // namespace quantplan
