#include "clients/cli/commands.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <set>
#include <thread>

#include "clients/cli/interrupts.h"
#include "clients/cli/output_folder.h"
#include "clients/cli/progress_bar.h"
#include "clients/cli/work_folder.h"
#include "clients/cli/writable.h"
#include "server/server.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/formats/gguf/file.h"
#include "src/formats/tflite/vela.h"
#include "src/pipeline/stored_gguf.h"
#include "src/plan/frontier.h"
#include "src/quantplan.h"
#include "src/report/report.h"
#include "src/report/summary.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

void Save(const OutputFolder& destination, const fs::path& folder,
          const std::map<std::string, std::string>& files, const StreamedFiles& streamed = {}) {
  destination.Save(files, streamed);
  const Names written = FileNames(files, streamed);
  std::cerr << std::format("Wrote {} to {}\n", Join(written), Printable(folder.string()));
  for (const char* name :
       {"model.onnx", "model.tflite", tflite::kVelaFile, kGgufFile, "weights.bin"}) {
    if (files.contains("plan.json") && std::ranges::count(written, name) == 0 &&
        destination.Owns(name)) {
      std::cerr << std::format("Warning: the {} there is from an earlier plan.\n", name);
    }
  }
  for (const char* command : {"export", "vectors"}) {
    if (!files.contains("plan.json") || !fs::is_directory(folder / command)) continue;
    std::cerr << std::format(
        "Warning: {0}/ there is from an earlier plan: run `quantplan {0}` again.\n", command);
  }
}

// Prints each warning once, and as early as it is known.
class Warner {
 public:
  Request Attach(Request request) {
    request.warn = [this](const std::string& warning) { Warn(warning); };
    return request;
  }
  void Warn(const std::string& warning) {
    if (said_.insert(warning).second) std::cerr << "Warning: " << Printable(warning) << '\n';
  }

 private:
  std::set<std::string> said_;
};

int Conclude(const Plan& plan, const Output& output, Warner& warner) {
  if (output.json || output.csv) {  // The summary, which holds these, was not printed.
    for (const std::string& conflict : DescribeConflicts(plan)) std::cerr << conflict << '\n';
    for (const std::string& note : plan.notes) std::cerr << Printable(note) << '\n';
    for (const std::string& warning : plan.warnings) warner.Warn(warning);
  }
  return plan.feasible() ? kDone : kInfeasible;
}

}  // namespace

void Print(std::string_view text) {
  if (std::cout << text << std::flush) return;
  throw PrintError(std::format("cannot write to standard output: {}", std::strerror(errno)));
}

int RunPlan(const Request& request, const Output& output) {
  const OutputFolder folder(output.folder, InputsOf(request));
  folder.Check(PlanFileNames(request));
  ProgressBar bar;
  Warner warner;
  Request attached = warner.Attach(request);
  WorkFolder work(output.folder, attached);
  const PlanResult result = PlanModel(attached, std::ref(bar));
  if (result.plan.feasible() && !output.folder.empty()) {
    Save(folder, output.folder, FilesOf(result), result.streamed_files);
    work.MarkDone();
  }
  Print(output.json ? PlanJson(result.profile, result.plan)
                    : ToText(Summarize(result.profile, result.plan)));
  return Conclude(result.plan, output, warner);
}

int RunSweep(const Request& request, Resource size, int points, const Output& output) {
  const OutputFolder folder(output.folder, InputsOf(request));
  folder.Check({"profile.json", "sweep.json"});
  ProgressBar bar;
  Warner warner;
  // This refuses a size that cannot vary before the model is measured.
  if (gguf::IsGguf(request.model.path)) size = SweptSize(size, true);
  Request attached = warner.Attach(request);
  WorkFolder work(output.folder, attached);
  const auto [profile, plans] = SweepModel(attached, size, points, std::ref(bar));
  size = SweptSize(size, profile.structure.is_gguf());
  const std::string json = FrontierJson(profile, plans, size);
  if (plans[0].feasible() && !output.folder.empty()) {
    Save(folder, output.folder, {{"profile.json", WriteProfile(profile)}, {"sweep.json", json}});
    work.MarkDone();
  }
  Print(output.json  ? json
        : output.csv ? FrontierCsv(profile, plans)
                     : ToText(SummarizeFrontier(profile, plans, size)));
  return Conclude(plans[0], output, warner);
}

int RunInspect(const Request& request, const Output& output) {
  Warner warner;
  const Structure structure = InspectModel(warner.Attach(request));
  Print(output.json ? WriteStructure(structure)
                    : ToText(SummarizeStructure(structure, request.goal.pins)));
  return kDone;
}

int RunServe(const ServerSettings& settings) {
  if (!settings.data.empty()) RequireWritableFolder("--data", settings.data);
  const DeferInterrupts until_drained;
  {
    Server server(settings, [](const std::string& line) { std::cerr << Printable(line) + "\n"; });
    const bool is_ipv6 = settings.host.find(':') != std::string::npos;
    std::cerr << std::format("Listening on http://{}:{}\n",
                             is_ipv6 ? "[" + settings.host + "]" : settings.host, server.port());
    if (settings.data.empty()) std::cerr << "Without --data, jobs last only until it stops.\n";
    while (PendingInterrupts() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::cerr << "Finishing the jobs that are running. Interrupt again to stop at once.\n";
    server.Drain([] { return PendingInterrupts() > 1; });
  }
  ForgetInterrupts();
  return kDone;
}

}  // namespace quantplan::cli
