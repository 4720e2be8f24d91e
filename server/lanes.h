// Runs the tasks that leave no job: solves, and plans from profiles.
//
// Most take milliseconds and a few take an hour, and nothing tells them apart beforehand. So each
// starts in the quick lane, on a worker that is already alive. One that outlasts its time there
// moves to the long lane, or if that is full, queues for it and starts again.
#pragma once

#include "server/settings.h"
#include "server/slots.h"

namespace quantplan {

class Lanes {
 public:
  // A task in the long lane, or in its queue, also takes one of `waiting_callers`.
  Lanes(const ServerSettings& settings, Slots& waiting_callers);

  // Throws a Refusal if too many tasks wait already.
  Reply Run(const Task& task, const ShouldStop& should_stop);

 private:
  // Nothing if the task is long and has to queue.
  std::optional<Reply> StartInQuickLane(const Task& task, const ShouldStop& should_stop);
  Reply QueueForLongLane(const Task& task, const ShouldStop& should_stop);
  std::unique_ptr<Worker> TakeIdleWorker();

  const WorkLimits limits_;
  Slots& waiting_callers_;
  Slots quick_lane_;
  Slots long_lane_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> idle_workers_;
};

}  // namespace quantplan
