// The data folder:
//
//   jobs.db             a row for each job; its user_version is the folder's format
//   jobs/ID/in/PART     the upload, until the job has ended
//   jobs/ID/out/NAME    the files of a job that is done
//   scratch/            whatever is still being written
//
// Files are flushed and renamed into place before a row speaks of them, and renamed away before it
// is deleted. So after a crash, a row with a folder is a whole job, and all else is litter.
//
// A full disk may have no room to record that a job has ended, but it can still delete. So a job
// that its row calls unfinished, and that has no upload, has failed for lack of room.
#pragma once

#include <mutex>
#include <optional>

#include "server/disk.h"
#include "server/task.h"

struct sqlite3;

namespace quantplan {

enum class JobState { kQueued, kRunning, kDone, kFailed, kCancelled };
std::string NameOf(JobState state);

// In seconds since 1970.
double Now();

struct JobRecord {
  std::string id;
  std::string kind;
  Fields fields;  // Stored only until it has ended.
  JobState state = JobState::kQueued;
  double created = 0, started = 0, finished = 0;  // 0 until then.
  int status = 0;                                 // Of its answer.
  std::string problem;                            // The answer, unless it is done.
  // Its progress, which is not stored.
  std::string stage;
  int done = 0, total = 0;

  [[nodiscard]] bool ended() const { return state > JobState::kRunning; }
};

// Safe to use from several threads. A full disk is thrown as a std::system_error.
class Store {
 public:
  // Creates the folder or recovers it. Throws InputError if it is in use, or not one of ours.
  explicit Store(const std::filesystem::path& folder);

  [[nodiscard]] std::filesystem::path scratch() const { return folder_ / "scratch"; }
  [[nodiscard]] std::filesystem::path FolderOf(const std::string& id) const {
    return folder_ / "jobs" / id;
  }
  [[nodiscard]] std::filesystem::path InputsOf(const std::string& id) const {
    return FolderOf(id) / "in";
  }
  [[nodiscard]] std::filesystem::path OutputsOf(const std::string& id) const {
    return FolderOf(id) / "out";
  }

  void Put(const JobRecord& job);
  // For a job whose end cannot be recorded. Without its files, it can never run again.
  void DeleteFiles(const std::string& id);
  void Delete(const std::string& id);
  void DeleteEndedBefore(double time);

  std::optional<JobRecord> Find(const std::string& id);
  std::vector<JobRecord> Newest(int count, int offset);
  // Oldest first.
  std::vector<JobRecord> Unfinished();

 private:
  using Rows = std::vector<std::vector<std::string>>;

  Rows Query(const std::string& sql, const std::vector<std::string>& values = {});
  std::vector<JobRecord> Select(const std::string& clause, const std::vector<std::string>& values);
  void OpenDatabase();
  void ClearLitter();

  std::filesystem::path folder_;
  Descriptor lock_;
  std::recursive_mutex mutex_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace quantplan
