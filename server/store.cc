#include "server/store.h"

#include <sqlite3.h>

#include <array>
#include <chrono>

#include "src/base/errors.h"

namespace quantplan {
namespace fs = std::filesystem;
namespace {

constexpr int kFormat = 1;
constexpr std::array<std::string_view, 5> kStates = {"queued", "running", "done", "failed",
                                                     "cancelled"};
constexpr std::array kSchema = {
    "CREATE TABLE jobs (id TEXT PRIMARY KEY, kind TEXT, state TEXT, created REAL, started REAL,"
    " finished REAL, status INTEGER, problem TEXT)",
    "CREATE INDEX jobs_by_age ON jobs (created)",
    "CREATE TABLE fields (job TEXT REFERENCES jobs ON DELETE CASCADE, name TEXT, value TEXT)"};

void Remove(const fs::path& path) {
  std::error_code left_for_the_next_start;
  fs::remove_all(path, left_for_the_next_start);
}

}  // namespace

std::string NameOf(JobState state) { return std::string(kStates[static_cast<int>(state)]); }

double Now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Store::Store(const fs::path& folder)
    : folder_(fs::absolute(folder)), lock_(LockFolder(folder)), database_(nullptr, sqlite3_close) {
  // Recovery deletes what it does not know in these two.
  if (!exists(folder / "jobs.db") && (exists(scratch()) || exists(folder / "jobs"))) {
    throw InputError("{} has a folder 'jobs' or 'scratch' that is not quantplan's: choose another",
                     folder.string());
  }
  try {
    OpenDatabase();
    ClearLitter();
  } catch (const std::runtime_error& error) {
    throw InputError("cannot use {}: {}", folder.string(), error.what());
  }
}

void Store::OpenDatabase() {
  sqlite3* opened = nullptr;
  const int code = sqlite3_open((folder_ / "jobs.db").c_str(), &opened);
  database_.reset(opened);
  if (code != SQLITE_OK) throw std::runtime_error(sqlite3_errstr(code));
  sqlite3_busy_timeout(opened, 5000);
  const int format = std::stoi(Query("PRAGMA user_version")[0][0]);
  if (format != 0 && format != kFormat) {
    throw InputError("{} has format {}, and this release reads {}", folder_.string(), format,
                     kFormat);
  }
  for (const char* pragma : {"journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"})
    Query(std::string("PRAGMA ") + pragma);
  if (format == kFormat) return;
  Query("BEGIN");
  for (const char* statement : kSchema) Query(statement);
  Query(std::format("PRAGMA user_version = {}", kFormat));
  Query("COMMIT");
}

void Store::ClearLitter() {
  Remove(scratch());
  fs::create_directory(scratch());
  fs::create_directory(folder_ / "jobs");
  for (const fs::path& path : fs::directory_iterator(folder_ / "jobs")) {
    const std::optional<JobRecord> job = Find(path.filename());
    Remove(!job ? path : job->ended() ? InputsOf(job->id) : OutputsOf(job->id));
  }
  for (const auto& row : Query("SELECT id FROM jobs")) {
    if (!exists(FolderOf(row[0]))) Delete(row[0]);
  }
}

// Values go in and out as text. The columns' types convert them.
Store::Rows Store::Query(const std::string& sql, const std::vector<std::string>& values) {
  const std::scoped_lock lock(mutex_);
  sqlite3_stmt* statement = nullptr;
  int code = sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &statement, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  Rows rows;
  if (code == SQLITE_OK) {
    for (int i = 0; const std::string& value : values)
      sqlite3_bind_text(statement, ++i, value.data(), std::ssize(value), SQLITE_STATIC);
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
      auto& row = rows.emplace_back();
      for (int i = 0; i < sqlite3_column_count(statement); ++i) {
        const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, i));
        row.emplace_back(text, text + sqlite3_column_bytes(statement, i));
      }
    }
  }
  if (code == SQLITE_DONE) return rows;
  const std::string message = std::format("the job database: {}", sqlite3_errmsg(database_.get()));
  const int reason = code == SQLITE_FULL ? ENOSPC : sqlite3_system_errno(database_.get());
  sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  if (code == SQLITE_FULL || code == SQLITE_IOERR)
    throw std::system_error(reason, std::generic_category(), message);
  throw std::runtime_error(message);
}

void Store::Put(const JobRecord& job) {
  const std::scoped_lock lock(mutex_);
  Query("BEGIN");
  Query("DELETE FROM jobs WHERE id = ?", {job.id});
  Query("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        {job.id, job.kind, NameOf(job.state), std::to_string(job.created),
         std::to_string(job.started), std::to_string(job.finished), std::to_string(job.status),
         job.problem});
  if (!job.ended()) {
    for (const auto& [name, value] : job.fields)
      Query("INSERT INTO fields VALUES (?, ?, ?)", {job.id, name, value});
  }
  Query("COMMIT");
  if (job.ended()) Remove(InputsOf(job.id));
}

// The upload is renamed first, so that a crash cannot leave a job with a part of it.
void Store::DeleteFiles(const std::string& id) {
  std::error_code already_gone;
  Remove(OutputsOf(id));
  fs::rename(InputsOf(id), OutputsOf(id), already_gone);
  Remove(OutputsOf(id));
  Remove(InputsOf(id));
  Sync(FolderOf(id));
}

// The files go first, since on a full disk the database needs their room.
void Store::Delete(const std::string& id) {
  std::error_code already_gone;
  fs::rename(FolderOf(id), scratch() / id, already_gone);
  Remove(scratch() / id);
  Query("DELETE FROM jobs WHERE id = ?", {id});
}

void Store::DeleteEndedBefore(double time) {
  for (const auto& row :
       Query("SELECT id FROM jobs WHERE finished > 0 AND finished < ?", {std::to_string(time)}))
    Delete(row[0]);
}

std::vector<JobRecord> Store::Select(const std::string& clause,
                                     const std::vector<std::string>& values) {
  std::vector<JobRecord> jobs;
  for (const auto& row : Query("SELECT * FROM jobs " + clause, values)) {
    jobs.push_back(
        {.id = row[0],
         .kind = row[1],
         .state = static_cast<JobState>(std::ranges::find(kStates, row[2]) - kStates.begin()),
         .created = std::stod(row[3]),
         .started = std::stod(row[4]),
         .finished = std::stod(row[5]),
         .status = std::stoi(row[6]),
         .problem = row[7]});
  }
  return jobs;
}

std::optional<JobRecord> Store::Find(const std::string& id) {
  std::vector<JobRecord> jobs = Select("WHERE id = ?", {id});
  return jobs.empty() ? std::nullopt : std::optional(std::move(jobs[0]));
}

std::vector<JobRecord> Store::Newest(int count, int offset) {
  return Select(std::format("ORDER BY created DESC LIMIT {} OFFSET {}", count, offset), {});
}

std::vector<JobRecord> Store::Unfinished() {
  std::vector<JobRecord> jobs = Select("WHERE finished = 0 ORDER BY created", {});
  for (JobRecord& job : jobs) {
    for (const auto& row :
         Query("SELECT name, value FROM fields WHERE job = ? ORDER BY rowid", {job.id}))
      job.fields.emplace_back(row[0], row[1]);
  }
  return jobs;
}

}  // namespace quantplan
