#include "server/jobs.h"

#include <algorithm>
#include <format>
#include <iostream>
#include <random>

#include "src/base/files.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

using Seconds = std::chrono::duration<double>;

std::string NewId() {
  std::random_device random;
  return std::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

void SetAnswer(const Reply& reply, JobRecord& job) {
  job.state = reply.ok()                           ? JobState::kDone
              : reply.status == Cancelled().status ? JobState::kCancelled
                                                   : JobState::kFailed;
  job.finished = Now();
  job.status = reply.status;
  job.problem = reply.ok() ? "" : reply.body;
}

}  // namespace

Jobs::Jobs(const ServerSettings& settings, Store& store, Metrics& metrics)
    : settings_(settings), store_(store), metrics_(metrics) {
  for (JobRecord& job : store.Unfinished()) {
    if (!exists(store.InputsOf(job.id))) SetAnswer(DiskFull(), job);
    if (job.ended() && Record(job)) continue;
    const bool claimed = job.ended();
    active_.push_back(std::make_shared<Entry>(std::move(job), false, claimed));
  }
  for (int i = 0; i < settings.workers; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  threads_.emplace_back([this](const std::stop_token& stop) { Tidy(stop); });
}

Jobs::~Jobs() {
  Drain();
  threads_.clear();
}

Jobs::EntryPointer Jobs::Enqueue(const Task& task, const fs::path& upload, bool awaited) {
  const JobRecord job{.id = NewId(), .kind = task.kind, .fields = task.fields, .created = Now()};
  auto entry = std::make_shared<Entry>(job, awaited);
  std::unique_lock lock(mutex_);
  const auto unfinished = std::ranges::count_if(active_, [](auto& e) { return !e->job.ended(); });
  if (unfinished >= settings_.workers + settings_.queue)
    throw Refusal(503, "the queue is full: try again shortly");
  active_.push_back(entry);
  lock.unlock();
  try {
    if (awaited) {
      fs::rename(upload, store_.FolderOf(job.id));
    } else {
      Publish(upload, store_.FolderOf(job.id));
      store_.Put(job);
    }
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(store_.FolderOf(job.id), ignored);
    lock.lock();
    active_.remove(entry);
    throw;
  }
  lock.lock();
  entry->claimed = false;
  changed_.notify_all();
  return entry;
}

JobRecord Jobs::Accept(const Task& task, const fs::path& upload) {
  const EntryPointer entry = Enqueue(task, upload, false);
  const std::scoped_lock lock(mutex_);
  return entry->job;
}

JobRecord Jobs::RunAndWait(const Task& task, const fs::path& upload,
                           const ShouldStop& should_stop) {
  const EntryPointer entry = Enqueue(task, upload, true);
  const JobRecord job = AwaitEntry(*entry, should_stop);
  return job.ended() ? job : CancelEntry(entry);
}

JobRecord Jobs::AwaitEntry(const Entry& entry, const ShouldStop& should_stop) {
  std::unique_lock lock(mutex_);
  while (!entry.job.ended() && !should_stop()) changed_.wait_for(lock, Seconds(0.05));
  return entry.job;
}

Jobs::EntryPointer Jobs::Active(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(active_, [&](auto& e) { return e->job.id == id; });
  return found == active_.end() ? nullptr : *found;
}

JobRecord Jobs::Find(const std::string& id) {
  return Await(id, [] { return true; });
}

JobRecord Jobs::Await(const std::string& id, const ShouldStop& should_stop) {
  if (const EntryPointer entry = Active(id)) return AwaitEntry(*entry, should_stop);
  if (std::optional<JobRecord> job = store_.Find(id)) return *job;
  throw Refusal(404, std::format("there is no such job. Jobs are kept for {} hours after they end",
                                 settings_.keep_hours));
}

std::vector<JobRecord> Jobs::Newest(int count, int offset) {
  std::vector<JobRecord> jobs = store_.Newest(count, offset);
  for (JobRecord& job : jobs) {
    const EntryPointer entry = Active(job.id);
    const std::scoped_lock lock(mutex_);
    if (entry) job = entry->job;
  }
  return jobs;
}

JobRecord Jobs::CancelEntry(const EntryPointer& entry) {
  std::unique_lock lock(mutex_);
  entry->cancelled = true;
  changed_.wait(lock, [&] { return entry->job.ended() || !entry->claimed; });
  if (!std::exchange(entry->claimed, true)) {
    lock.unlock();
    Finish(entry, Cancelled());
    lock.lock();
  }
  return entry->job;
}

JobRecord Jobs::Cancel(const std::string& id) {
  const EntryPointer entry = Active(id);
  return entry ? CancelEntry(entry) : Find(id);
}

void Jobs::Delete(const std::string& id) {
  store_.Delete(Cancel(id).id);
  const std::scoped_lock lock(mutex_);
  active_.remove_if([&](auto& e) { return e->job.id == id; });
}

int Jobs::Count(JobState state) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(active_, [&](auto& e) { return e->job.state == state; });
}

void Jobs::Drain() {
  const std::scoped_lock lock(mutex_);
  draining_ = true;
  changed_.notify_all();
}

void Jobs::Work(const std::stop_token& stop) {
  const auto startable = [&](auto& e) { return !e->claimed && (e->awaited || !draining_); };
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return std::ranges::any_of(active_, startable); })) {
    const EntryPointer entry = *std::ranges::find_if(active_, startable);
    entry->claimed = true;
    entry->job.state = JobState::kRunning;
    entry->job.started = Now();
    lock.unlock();
    const Reply reply = Execute(*entry, stop);
    if (stop.stop_requested() && !reply.ok()) return;
    Finish(entry, reply);
    lock.lock();
  }
}

Reply Jobs::Execute(Entry& entry, const std::stop_token& stop) try {
  JobRecord& job = entry.job;
  const ScratchFolder staging(store_.scratch());
  const Task task{job.kind, job.fields, PartsIn(store_.InputsOf(job.id)), staging / "out",
                  MeasurementsIn(settings_.data)};
  fs::create_directory(task.output);
  Worker worker;
  worker.LowerPriority();
  Reply reply = worker.Run(
      task, settings_.job, [&] { return entry.cancelled || stop.stop_requested(); },
      [&](std::string_view stage, int done, int total) {
        const std::scoped_lock lock(mutex_);
        job.stage = stage;
        job.done = done;
        job.total = total;
      });
  if (reply.ok()) Publish(task.output, store_.OutputsOf(job.id));
  return reply;
} catch (const std::exception& error) {
  return ProblemOf(error);
}

bool Jobs::Record(JobRecord& job) {
  try {
    store_.Put(job);
    return true;
  } catch (const std::exception& error) {
    SetAnswer(ProblemOf(error), job);
  }
  try {
    store_.DeleteFiles(job.id);
    store_.Put(job);  // There may be room now.
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Jobs::Finish(const EntryPointer& entry, const Reply& reply) {
  JobRecord job = entry->job;
  SetAnswer(reply, job);
  bool recorded = false;
  if (job.state == JobState::kDone || !entry->awaited) recorded = Record(job);
  std::error_code ignored;
  if (entry->awaited && job.state != JobState::kDone && !recorded)
    fs::remove_all(store_.FolderOf(job.id), ignored);
  metrics_.CountJob(NameOf(job.state));
  TrimMeasurements(settings_.data, settings_.cache);

  const std::scoped_lock lock(mutex_);
  entry->job = job;
  if (recorded || entry->awaited) active_.remove(entry);
  changed_.notify_all();
}

void Jobs::Tidy(const std::stop_token& stop) {
  const double keep_seconds = settings_.keep_hours * 3600;
  while (!stop.stop_requested()) {
    try {
      TrimMeasurements(settings_.data, settings_.cache);
      store_.DeleteEndedBefore(Now() - keep_seconds);
    } catch (const std::exception& error) {
      std::cerr << std::format("Cannot delete old jobs: {}\n", error.what());
    }
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, Seconds(std::clamp(keep_seconds, 0.1, 60.0)),
                      [] { return false; });
  }
}

}  // namespace quantplan
