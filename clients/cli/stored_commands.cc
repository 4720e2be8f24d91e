#include "clients/cli/stored_commands.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <ranges>

#include "clients/cli/output_folder.h"
#include "clients/cli/progress_bar.h"
#include "src/base/files.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/export/check.h"
#include "src/export/firmware.h"
#include "src/export/tidl.h"
#include "src/pipeline/stored_gguf.h"
#include "src/quantplan.h"
#include "src/report/summary.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

void SayWritten(const std::string& what, const fs::path& folder) {
  std::cerr << Printable(std::format("Wrote {} to {}", what, folder.string())) << '\n';
}

// The files that `export` will write for a plan.
Names ExportFileNames(const fs::path& plan) {
  if (ReadStoredGgufPlan(plan)) return {"program.gp"};
  const StoredPlan stored = ReadStoredPlan(plan);
  Names names = {"model.onnx",
                 "adjusted_float.onnx",
                 "aimet-1.0.0.encodings",
                 "aimet-2.0.0.encodings",
                 "ort-overrides.json",
                 "tidl.json",
                 "layers.csv",
                 "program.gp"};
  if (stored.target.writes_packed_weights) names.emplace_back("weights.bin");
  if (SuitsTidl(stored.target)) names.insert(names.end(), {"tidl.prototxt", "tidl_float.onnx"});
  if (!stored.tflite.empty()) names.emplace_back("model.tflite");
  if (HasFirmware(stored)) names.insert(names.end(), {"model_data.cc", "model_data.h"});
  if (stored.edited.empty()) return names;
  names.insert(names.end(), {"plan.json", "profile.json", "report.html", "weights.npz"});
  if (stored.target.tiles.rows > 0) names.emplace_back("histograms.json");
  return names;
}

std::string Widths(const std::vector<int>& bits) {
  const bool run = bits.size() > 3 && bits.back() - bits.front() + 1 == std::ssize(bits);
  return run ? std::format("{} to {}", bits.front(), bits.back()) : Join(bits);
}

}  // namespace

int RunExport(const fs::path& plan, const Request& request, const Output& output) {
  const fs::path folder = output.folder.empty() ? plan / "export" : output.folder;
  const OutputFolder destination(folder, InputsOf(request));
  destination.Check(ExportFileNames(plan));
  ProgressBar progress;
  const ExportResult result = ExportPlan(plan, request, std::ref(progress));
  if (!result.files.empty()) {
    destination.Save(result.files);
    SayWritten(Join(result.files | std::views::keys), folder);
  }
  if (result.refitted) Print(ToText(Summarize(result.refitted->profile, result.refitted->plan)));
  Print(ToText({{}, result.notes}));
  return kDone;
}

int RunVectors(const fs::path& plan, const Request& request, int sample,
               const VectorOptions& options, const Output& output) {
  const fs::path folder = output.folder.empty() ? plan / "vectors" : output.folder;
  const OutputFolder destination(folder, InputsOf(request));
  destination.Check({"manifest.json"});
  const Files files = PlanVectors(plan, request, sample, options);
  if (!request.calib.given()) std::cerr << "Warning: without --calib, the sample is random.\n";
  destination.Save(files);
  SayWritten(std::format("{} tensors and manifest.json", files.size() - 1), folder);
  return kDone;
}

int RunCheck(const fs::path& plan, const Request& request, const Output& output) {
  const std::vector<Violation> violations = CheckStoredPlan(plan, request);
  nlohmann::json list = nlohmann::json::array();
  Summary summary;
  for (const Violation& violation : violations) {
    list.push_back(
        {{"layer", violation.layer}, {"rule", violation.rule}, {"value", violation.value}});
    summary.sentences.push_back(Describe(violation));
  }
  if (violations.empty())
    summary.sentences.emplace_back("The plan keeps every rule of the target.");
  Print(output.json ? JsonText(nlohmann::json{{"violations", list}}) : ToText(summary));
  return violations.empty() ? kDone : kInfeasible;
}

int RunTargets(const Request& request, const Output& output) {
  if (request.target || request.target_file.given()) {
    Print(WriteTarget(TargetOf(request, "")));
    return kDone;
  }
  TextTable table{
      "Targets", "lllll", {{"Target", "Weight bits", "Activation bits", "Checked against", "For"}}};
  Names texts;
  for (const Target& target : BuiltInTargets()) {
    table.rows.push_back({target.name, Widths(target.weights.bits), Widths(target.activations.bits),
                          target.checked_against, target.description});
    texts.push_back(WriteTarget(target));
  }
  Print(output.json ? "[" + Join(texts, ",") + "]\n"
                    : ToText({{table}, {"`quantplan targets NAME` prints all the rules of one."}}));
  return kDone;
}

}  // namespace quantplan::cli
