// The queue of jobs, and the threads that see them through.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <thread>

#include "server/metrics.h"
#include "server/settings.h"
#include "server/store.h"

namespace quantplan {

// Safe to use from several threads. An unknown id and a full queue are thrown as Refusals.
class Jobs {
 public:
  // Takes up the jobs that the store has unfinished.
  Jobs(const ServerSettings& settings, Store& store, Metrics& metrics);
  // Kills what still runs. The store has it as queued, for the next start.
  ~Jobs();

  // Each takes over `upload`, a folder that holds the task's files in "in".
  // Once this returns, the job survives a crash.
  JobRecord Accept(const Task& task, const std::filesystem::path& upload);
  // Returns when the job has ended, and keeps it only if it is done.
  JobRecord RunAndWait(const Task& task, const std::filesystem::path& upload,
                       const ShouldStop& should_stop);

  JobRecord Find(const std::string& id);
  // Once the job has ended, or as it is when `should_stop` says so.
  JobRecord Await(const std::string& id, const ShouldStop& should_stop);
  std::vector<JobRecord> Newest(int count, int offset);
  // Returns once it has ended. A job that already has is left as it is.
  JobRecord Cancel(const std::string& id);
  void Delete(const std::string& id);

  int Count(JobState state);
  // From now on, starts only the jobs that a caller waits for.
  void Drain();

 private:
  struct Entry {
    JobRecord job;
    bool awaited = false;  // By RunAndWait, so that nobody else knows its id.
    bool claimed = true;   // Some thread is busy with it, and no other may start it.
    std::atomic<bool> cancelled = false;
  };
  using EntryPointer = std::shared_ptr<Entry>;

  EntryPointer Enqueue(const Task& task, const std::filesystem::path& upload, bool awaited);
  EntryPointer Active(const std::string& id);
  JobRecord AwaitEntry(const Entry& entry, const ShouldStop& should_stop);
  JobRecord CancelEntry(const EntryPointer& entry);
  void Work(const std::stop_token& stop);
  Reply Execute(Entry& entry, const std::stop_token& stop);
  void Finish(const EntryPointer& entry, const Reply& reply);
  // Stores the job's end. If that fails, so does the job. False if nothing could be stored.
  bool Record(JobRecord& job);
  void Tidy(const std::stop_token& stop);

  const ServerSettings& settings_;
  Store& store_;
  Metrics& metrics_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  // In order of arrival. One that has ended stays only while the store cannot record it.
  std::list<EntryPointer> active_;
  bool draining_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace quantplan
