#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "server/settings.h"

namespace quantplan {

// Workers that stay alive between tasks, for those that take less time than starting a process.
class QuickLane {
 public:
  explicit QuickLane(const ServerSettings& settings)
      // More than there are job workers, so that one long solve holds up nobody.
      : settings_(settings), workers_(settings.workers + 2) {
    for (Worker& worker : workers_) idle_.push_back(&worker);
  }

  // Waits for its turn. Throws a Refusal if too many already do.
  Reply Run(const Task& task, const ShouldStop& should_stop) {
    const auto give_back = [this](Worker* worker) {
      const std::scoped_lock lock(mutex_);
      idle_.push_back(worker);
      changed_.notify_all();
    };
    const std::unique_ptr<Worker, decltype(give_back)> worker(Take(), give_back);
    return should_stop() ? Cancelled() : worker->Run(task, settings_.job, should_stop);
  }

 private:
  Worker* Take() {
    std::unique_lock lock(mutex_);
    if (arrived_ - served_ >= settings_.queue + std::ssize(idle_))
      throw Refusal(503, "too many requests are waiting: try again shortly");
    const int64_t ticket = arrived_++;
    changed_.wait(lock, [&] { return ticket == served_ && !idle_.empty(); });
    ++served_;
    changed_.notify_all();
    Worker* last_used = idle_.back();  // The others need never start.
    idle_.pop_back();
    return last_used;
  }

  const ServerSettings& settings_;
  std::deque<Worker> workers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Worker*> idle_;
  int64_t arrived_ = 0;
  int64_t served_ = 0;
};

}  // namespace quantplan
