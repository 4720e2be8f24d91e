#include "clients/cli/batch.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

#include "clients/cli/batch_file.h"
#include "clients/cli/batch_summary.h"
#include "clients/cli/interrupts.h"
#include "clients/cli/output_folder.h"
#include "clients/cli/progress_bar.h"
#include "clients/cli/remote.h"
#include "clients/cli/writable.h"
#include "server/assets.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/report/summary.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

// A job's receipt is written last. It has a line for each thing that went in, and each file that
// came out; the job is done and unchanged if the same text would be written now.

constexpr int kReceiptFormat = 1;
constexpr std::string_view kOutputLine = "output ";

bool Interrupted() { return PendingInterrupts() > 0; }

std::string Fingerprint(const std::string& part, const fs::path& path) {
  const bool is_folder = is_directory(path);
  std::string lines = is_folder ? "" : std::format("input {} {}\n", part, HashFile(path));
  const fs::path folder = is_folder ? path : path.parent_path();
  for (const std::string& name :
       part == "model" && !is_folder ? ExternalData(path) : FilesUnder(path)) {
    if (is_regular_file(folder / name))
      lines += std::format("input {}/{} {}\n", part, name, HashFile(folder / name));
  }
  return lines;
}

// As much of a job's request as decides which files it reads and writes.
Request FilesAndTargetOf(const Task& task) {
  Request request;
  for (const auto& [part, file] : {std::pair("model", &request.model),
                                   {"calib", &request.calib},
                                   {"eval", &request.eval},
                                   {"labels", &request.labels},
                                   {"target_file", &request.target_file}}) {
    if (task.files.contains(part)) *file = task.files.at(part);
  }
  // A server may know targets that this release does not.
  for (const auto& [name, value] : task.fields) {
    if (name == "target" && std::ranges::count(TargetNames(), value) > 0) request.target = value;
  }
  return request;
}

Names OutputsIn(const std::string& receipt) {
  Names names;
  std::istringstream lines(receipt);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(kOutputLine)) continue;
    line = line.substr(0, line.rfind(' '));
    names.push_back(fs::path(line.substr(std::min(kOutputLine.size(), line.size()))).filename());
  }
  return names;
}

class Batch {
 public:
  explicit Batch(const BatchArguments& arguments)
      : arguments_(arguments),
        folder_(fs::absolute(arguments.folder)),
        lock_(LockFolder(arguments.folder)),
        cache_(arguments.cache.empty() ? folder_ / ".cache" : fs::path(arguments.cache)) {
    fs::remove_all(scratch_);  // What a killed run left.
    fs::create_directory(scratch_);
  }

  ~Batch() {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
    TrimMeasurements(cache_);
  }

  std::vector<JobOutcome> Run(const std::vector<BatchJob>& jobs) {
    std::vector<JobOutcome> outcomes(jobs.size());
    std::atomic<size_t> next = 0;
    int done = 0, total = static_cast<int>(jobs.size());
    bar_("Jobs", done, total);
    const auto work = [&] {
      for (size_t i = 0; (i = next++) < jobs.size();) {
        outcomes[i] = Attempt(jobs[i]);
        if (Interrupted()) continue;
        const std::scoped_lock lock(telling_);
        bar_.Say(Describe(outcomes[i]));
        // Those that take no time would spoil the estimate of the time left.
        outcomes[i].skipped ? --total : ++done;
        bar_("Jobs", done, total);
      }
    };
    std::vector<std::jthread> threads(std::min<size_t>(arguments_.parallel, jobs.size()));
    for (std::jthread& thread : threads) thread = std::jthread(work);
    threads.clear();
    bar_.Erase();
    return outcomes;
  }

 private:
  JobOutcome Attempt(const BatchJob& job) {
    JobOutcome outcome{job.name, Cancelled()};
    const auto start = std::chrono::steady_clock::now();
    try {
      if (!Interrupted()) Complete(job, outcome);
    } catch (const std::exception& error) {
      outcome.reply = ProblemOf(error);
    }
    outcome.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return outcome;
  }

  void Complete(const BatchJob& job, JobOutcome& outcome) {
    const fs::path folder = folder_ / job.name;
    Task task = job.task;
    // A server may know options that this release does not.
    if (arguments_.server.empty()) CheckTask(task);
    const Request request = FilesAndTargetOf(task);
    const OutputFolder destination(folder, InputsOf(request));
    std::string inputs = InputLines(task);
    // A plan that was made without Vela is out of date once it is installed.
    if (arguments_.server.empty() && UsesVela(request)) inputs += "tool vela\n";
    const std::string receipt = exists(folder / kReceipt) ? ReadFile(folder / kReceipt) : "";
    const Names earlier = OutputsIn(receipt);
    if (!arguments_.force && receipt == inputs + OutputLines(folder, earlier)) {
      outcome = {job.name, {200, ReadFile(folder / "plan.json")}, true};
      return;
    }

    destination.Check(PlanFileNames(request));
    destination.Check({kReceipt});
    const ScratchFolder staging(scratch_);
    task.output = staging / "out";
    task.cache = MeasurementsIn(cache_);
    fs::create_directory(task.output);
    outcome.reply = Execute(job.name, task);
    if (!outcome.reply.ok()) return;

    Names written = FilesUnder(task.output);
    destination.Check(written);
    Names stale;
    std::ranges::copy_if(earlier, std::back_inserter(stale), [&](const std::string& name) {
      return std::ranges::count(written, name) == 0 && destination.Owns(name);
    });
    WriteFile(task.output / kReceipt, inputs + OutputLines(task.output, written));
    written.emplace_back(kReceipt);
    fs::create_directory(folder);
    for (const std::string& name : written) fs::rename(task.output / name, folder / name);
    for (const std::string& name : stale) fs::remove(folder / name);
  }

  // A long job tells of its own progress now and then.
  Reply Execute(const std::string& name, const Task& task) {
    StageTimer timer;
    const auto progress = [&](std::string_view stage, int done, int total) {
      timer.Update(stage, done, total);
      const std::optional<std::string> line = timer.TakeLine();
      if (!line) return;
      const std::scoped_lock lock(telling_);
      bar_.Say(Printable(name + ": " + *line));
    };
    if (arguments_.server.empty()) return Worker().Run(task, {}, Interrupted, progress);
    return Remote{arguments_.server, arguments_.token}.Run(task, Interrupted, progress);
  }

  std::string InputLines(const Task& task) {
    std::string lines = std::format("format {}\nrelease {}\n", kReceiptFormat, Version());
    Fields fields = task.fields;
    std::ranges::stable_sort(fields, {}, &Fields::value_type::first);
    for (const auto& [name, value] : fields) lines += std::format("option {}={}\n", name, value);
    const std::scoped_lock lock(mutex_);
    for (const auto& [part, file] : task.files) {
      std::string& known = fingerprints_[{part, file.path}];
      if (known.empty()) known = Fingerprint(part, file.path);
      lines += known;
    }
    return lines;
  }

  const BatchArguments& arguments_;
  fs::path folder_;
  fs::path scratch_ = folder_ / ".quantplan-scratch";
  Descriptor lock_;
  fs::path cache_;
  std::mutex telling_;
  ProgressBar bar_;
  std::mutex mutex_;
  std::map<std::pair<std::string, fs::path>, std::string> fingerprints_;
};

}  // namespace

int RunBatch(const BatchArguments& arguments) {
  const std::vector<BatchJob> jobs = ReadBatch(arguments.jobs);
  if (arguments.list) {
    Print(WriteBatch(jobs));
    return kDone;
  }
  if (arguments.folder.empty()) throw InputError("a batch needs a folder to write to: give -o DIR");
  OutputFolder(arguments.folder, {arguments.jobs}).Check({"summary.json", "summary.csv"});
  if (!arguments.cache.empty()) RequireWritableFolder("--cache", arguments.cache);
  if (!arguments.server.empty()) {
    std::signal(SIGPIPE, SIG_IGN);
    Remote{arguments.server, arguments.token}.Check();
  }

  const DeferInterrupts until_summarized;
  Batch batch(arguments);
  const std::vector<JobOutcome> outcomes = batch.Run(jobs);
  const BatchSummary summary = SummarizeBatch(outcomes);
  WriteTogether(arguments.folder, {{"summary.json", summary.json}, {"summary.csv", summary.csv}});
  Print(arguments.json ? summary.json : arguments.csv ? summary.csv : summary.table);
  std::set<int> failures;
  for (const JobOutcome& outcome : outcomes) {
    if (!outcome.reply.ok()) failures.insert(ExitCodeOf(outcome.reply));
  }
  return failures.empty() ? kDone : *failures.begin();
}

}  // namespace quantplan::cli
