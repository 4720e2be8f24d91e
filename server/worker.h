// Tasks run in child processes, so that one which crashes or runs away fails alone.
#pragma once

#include <cmath>
#include <functional>

#include "server/disk.h"
#include "server/task.h"

namespace quantplan {

struct WorkLimits {
  double seconds = INFINITY;
  uint64_t memory_bytes = UINT64_MAX;  // Resident.
};

// Asked many times a second while work goes on. True abandons the work.
using ShouldStop = std::function<bool()>;

// The command that makes this program a worker.
inline constexpr const char* kWorkerCommand = "worker";

// A child process that runs one task at a time. It starts on first use, and again after a failure.
// It ends with this object, or with this process.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { Kill(); }

  // A crash, a limit and a stop each give a problem document with a `cause`.
  Reply Run(const Task& task, const WorkLimits& limits, const ShouldStop& should_stop,
            const Progress& progress = {});

  // The processor time that the task under way has used.
  [[nodiscard]] double TaskSeconds() const;
  // Lets other workers go first, for as long as its process lives.
  void LowerPriority();

 private:
  void Start();
  [[nodiscard]] double ProcessSeconds() const;
  Reply Watch(const WorkLimits& limits, const ShouldStop& should_stop, const Progress& progress);
  // Returns the wait status.
  int Kill();

  int pid_ = 0;
  double seconds_before_task_ = 0;
  Descriptor channel_;
};

// The child's side: answers the tasks that arrive on standard input, until the parent has gone.
void ServeTasks();

Reply Cancelled();

}  // namespace quantplan
