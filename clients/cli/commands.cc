#include "clients/cli/commands.h"

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <ranges>

#include "server/server.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/export/export.h"
#include "src/export/summary.h"
#include "src/quantplan.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

// On a terminal, a bar that is redrawn. Elsewhere, a line as each stage ends.
class ProgressLine {
 public:
  void operator()(std::string_view stage, int done, int total) {
    const auto now = std::chrono::steady_clock::now();
    if (done == 0) start_ = now;
    const double seconds = std::chrono::duration<double>(now - start_).count();
    const char* clear = terminal_ ? "\r\033[K" : "";
    if (done == total) {
      std::cerr << std::format("{}{}: {:.2f} s\n", clear, stage, seconds);
    } else if (terminal_) {
      constexpr int kWidth = 24;
      const std::string left =
          done == 0 ? "" : std::format(", {:.0f} s left", seconds * (total - done) / done);
      std::cerr << std::format("{}{} [{:<{}}] {}/{}{}", clear, stage,
                               std::string(kWidth * done / total, '#'), kWidth, done, total, left);
    }
  }

 private:
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point start_;
};

// Checked before the work, so that none is wasted and no input is overwritten.
void CheckFolder(const fs::path& folder, const Request& request) {
  if (folder.empty()) return;
  if (fs::exists(folder) && !fs::is_directory(folder))
    throw InputError("-o {} is a file, not a folder", folder.string());
  std::error_code absent;
  if (fs::equivalent(folder / "model.onnx", request.model.path, absent)) {
    throw InputError("-o {} would overwrite the float model: choose another folder",
                     folder.string());
  }
}

void Save(const fs::path& folder, const std::map<std::string, std::string>& files) {
  WriteTogether(folder, files);
  std::cerr << std::format("Wrote {} to {}\n", Join(files | std::views::keys),
                           Printable(folder.string()));
  for (const char* name : {"model.onnx", "weights.bin"}) {
    if (files.contains("plan.json") && !files.contains(name) && fs::exists(folder / name)) {
      std::cerr << std::format("Warning: the {} there is from an earlier plan.\n", name);
    }
  }
}

int Conclude(const Plan& plan, const Output& output) {
  if (output.json || output.csv) {  // The summary, which holds these, was not printed.
    for (const std::string& conflict : DescribeConflicts(plan)) std::cerr << conflict << '\n';
    for (const std::string& note : plan.notes) std::cerr << Printable(note) << '\n';
    for (const std::string& warning : plan.warnings) std::cerr << "Warning: " << warning << '\n';
  }
  return plan.feasible() ? kDone : kInfeasible;
}

}  // namespace

int RunPlan(const Request& request, const Output& output) {
  CheckFolder(output.folder, request);
  const PlanResult result = PlanModel(request, ProgressLine());
  if (result.plan.feasible() && !output.folder.empty()) Save(output.folder, FilesOf(result));
  std::cout << (output.json ? PlanJson(result.profile, result.plan)
                            : ToText(Summarize(result.profile, result.plan)));
  return Conclude(result.plan, output);
}

int RunSweep(const Request& request, Quantity size, int points, const Output& output) {
  CheckFolder(output.folder, {});
  const auto [profile, plans] = SweepModel(request, size, points, ProgressLine());
  const std::string json = FrontierJson(profile, plans, size);
  if (plans[0].feasible() && !output.folder.empty())
    Save(output.folder, {{"profile.json", WriteProfile(profile)}, {"sweep.json", json}});
  std::cout << (output.json  ? json
                : output.csv ? FrontierCsv(profile, plans)
                             : ToText(SummarizeFrontier(profile, plans, size)));
  return Conclude(plans[0], output);
}

int RunInspect(const Request& request, const Output& output) {
  const Structure structure = InspectModel(request);
  std::cout << (output.json ? WriteStructure(structure)
                            : ToText(SummarizeStructure(structure, request.goal.pins)));
  return kDone;
}

int RunServe(const std::string& host, int port) {
  Server server(host, port, [](const std::string& line) { std::cerr << Printable(line) + "\n"; });
  std::cerr << std::format("Listening on http://{}:{}\n", host, server.port());
  server.Run();
  return kDone;
}

}  // namespace quantplan::cli
