// Most of quantplan's files say so in their first bytes. The others, such as packed weights, are
// known by a receipt, or by being what the plan beside them would write again.
#include "clients/cli/output_folder.h"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <set>

#include "clients/cli/interrupts.h"
#include "clients/cli/writable.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/data/npy.h"
#include "src/formats/gguf/file.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/tflite/tflite.h"
#include "src/formats/tflite/vela.h"
#include "src/pipeline/stored_gguf.h"
#include "src/store/stored_plan.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;

// What a plan writes that bears no mark.
const Names kUnmarkedOfPlan = {"weights.bin", "model.tflite", tflite::kVelaFile, kExternalFile,
                               kGgufFile};

// Enough to hold any file's mark. Empty if the file cannot be read.
std::string StartOf(const fs::path& path) {
  std::string start(512, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), std::ssize(start));
  start.resize(file.gcount());
  return start;
}

bool IsStoredWeights(const fs::path& path) try {
  const auto arrays = ArrayFile::Open(path, path.string());
  return arrays.contains("format") && arrays.contains("plan") && arrays.contains("graph");
} catch (const InputError&) {
  return false;
}

// Users edit plan.json and may reorder its keys, so a JSON file is known by all of its text.
bool HasKeys(const fs::path& path, const Names& keys) {
  const std::string text = ReadFile(path);
  return std::ranges::all_of(keys, [&](const std::string& key) {
    return text.find('"' + key + '"') != std::string::npos;
  });
}

bool BearsOurMark(const fs::path& path) {
  static const std::map<fs::path, Names> kKeys = {
      {"plan.json", {"format", "model_hash", "tensors"}},
      {"profile.json", {"format", "model_hash", "structure"}},
      {"sweep.json", {"format", "model_hash", "points"}},
      {"manifest.json", {"format", "model_hash", "steps"}},
      {"histograms.json", {"format", "tiles", "adc_range"}},
      {"summary.json", {"format", "jobs", "flash_bytes"}}};
  static const std::map<fs::path, std::string> kPhrases = {
      {"report.html", "<title>quantplan report</title>"},
      {"summary.csv", "name,status,skipped,target,"},
      {kReceipt, "format 1\n"}};
  const fs::path name = path.filename();
  if (!fs::is_regular_file(path)) return false;
  if (kKeys.contains(name)) return HasKeys(path, kKeys.at(name));
  if (kPhrases.contains(name)) return StartOf(path).find(kPhrases.at(name)) != std::string::npos;
  if (name == "weights.npz") return IsStoredWeights(path);
  // An ONNX file starts with its version in two bytes, and then its producer.
  return name.extension() == ".onnx" && StartOf(path).find("\x12\x09quantplan") == 2;
}

bool IsWrittenByItsPlan(const fs::path& folder, const std::string& name) try {
  // A plan does not keep a GGUF's integers, but it has the file's size to the byte.
  if (name == kGgufFile) {
    const std::optional<StoredPlan> gguf = ReadStoredGgufPlan(folder);
    return gguf && gguf->plan.measured && !CheckGgufFile(folder, gguf->plan);
  }
  const StoredPlan stored = ReadStoredPlan(folder);
  if (name == "model.tflite") return stored.tflite == ReadFile(folder / name);
  if (name == tflite::kVelaFile) return stored.compiled == ReadFile(folder / name);
  const Files files =
      ModelFiles(stored.model, stored.profile, stored.verified, stored.parameters, stored.target);
  return files.contains(name) && files.at(name) == ReadFile(folder / name);
} catch (const InputError&) {
  return false;
}

// The first release wrote exports and vectors with no receipt. One marked file vouches for them.
bool IsInUnreceiptedExport(const fs::path& folder, const fs::path& name) {
  if (name.has_parent_path() && name.parent_path() != "adjusted_float")
    return BearsOurMark(folder / "manifest.json");
  return BearsOurMark(folder / "adjusted_float.onnx") ||
         BearsOurMark(folder / "adjusted_float/adjusted_float.onnx");
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& folder, std::vector<fs::path> inputs)
    : label_(folder), inputs_(std::move(inputs)) {
  if (folder.empty()) return;
  RequireWritableFolder("-o", folder);
  // "new/.." is the current folder, though no file can be found in it until "new" exists.
  path_ = fs::weakly_canonical(fs::absolute(folder));
}

bool OutputFolder::Owns(const std::string& name) const {
  if (!fs::is_regular_file(path_ / name)) return false;
  if (BearsOurMark(path_ / name)) return true;
  if (std::ranges::count(kUnmarkedOfPlan, name) > 0 && IsWrittenByItsPlan(path_, name)) return true;
  const bool has_receipt = fs::is_regular_file(path_ / kReceipt);
  if (has_receipt &&
      ReadFile(path_ / kReceipt).find(OutputLines(path_, {name})) != std::string::npos)
    return true;
  return !has_receipt && IsInUnreceiptedExport(path_, name);
}

void OutputFolder::Check(const Names& names) const {
  if (path_.empty()) return;
  for (const std::string& name : names) {
    const fs::path file = path_ / name;
    if (!fs::exists(fs::symlink_status(file))) continue;
    const auto refusal = [&](std::string_view why) {
      return InputError("-o {} would overwrite {}, {}: move it, or choose another folder", label_,
                        (fs::path(label_) / name).string(), why);
    };
    std::error_code absent;
    const bool is_input = std::ranges::any_of(
        inputs_, [&](const fs::path& input) { return fs::equivalent(file, input, absent); });
    // A profile that is planned from is written back as it was read.
    if (is_input && !(name == "profile.json" && Owns(name))) throw refusal("which is an input");
    const bool holds_nothing = fs::is_regular_file(file) && fs::is_empty(file);
    if (!holds_nothing && !Owns(name)) throw refusal("which quantplan did not write");
  }
}

void OutputFolder::Save(std::map<std::string, std::string> files,
                        const StreamedFiles& streamed) const {
  Check(FileNames(files, streamed));

  // A plan vouches for its own files. The rest, and what an earlier plan left, need a receipt.
  std::string lines;
  const bool is_plan = files.contains("profile.json") && !files.contains("layers.csv");
  for (const auto& [name, bytes] : files) {
    if (!is_plan) lines += std::format("output {} {}\n", name, HashBytes(bytes));
  }
  for (const std::string& name : kUnmarkedOfPlan) {
    if (!files.contains(name) && !streamed.contains(name) && Owns(name))
      lines += OutputLines(path_, {name});
  }
  if (!lines.empty()) {
    Check({kReceipt});
    std::string receipt = Owns(kReceipt) ? ReadFile(path_ / kReceipt) : "format 1\n";
    for (const auto line : lines | std::views::split('\n')) {
      const std::string_view text(line.begin(), line.end());
      if (receipt.find(text) == std::string::npos) receipt += std::format("{}\n", text);
    }
    files[kReceipt] = receipt;
  }
  const DeferInterrupts until_written;
  WriteTogether(path_, files, streamed);
}

Names FileNames(const std::map<std::string, std::string>& files, const StreamedFiles& streamed) {
  Names names;
  std::ranges::copy(streamed | std::views::keys, std::back_inserter(names));
  std::ranges::copy(files | std::views::keys, std::back_inserter(names));
  return names;
}

std::string OutputLines(const fs::path& folder, const Names& names) {
  std::string lines;
  for (const std::string& name : names) {
    if (is_regular_file(folder / name))
      lines += std::format("output {} {}\n", name, HashFile(folder / name));
  }
  return lines;
}

// Each is the value of a key "location", which in the wire format is followed by a tag, a length
// and the name.
Names ExternalData(const fs::path& model) {
  constexpr std::string_view kKey = "\n\x08location\x12";
  if (gguf::IsGguf(model)) return {};
  const std::string bytes = ReadFile(model);
  std::set<std::string> names;
  for (size_t at = 0; (at = bytes.find(kKey, at)) != std::string::npos;) {
    at += kKey.size();
    size_t length = static_cast<unsigned char>(bytes[at]);
    if (length > 127 && at + 1 < bytes.size()) length = length - 128 + 128 * bytes[++at];
    if (at < bytes.size()) names.insert(bytes.substr(at + 1, length));
  }
  return {names.begin(), names.end()};
}

std::vector<fs::path> InputsOf(const Request& request) {
  const fs::path& model = request.model.path;
  std::vector<fs::path> inputs = {model, request.calib.path, request.eval.path, request.labels.path,
                                  request.target_file.path};
  // A model that cannot be read, or is too large, is refused by the work itself.
  std::error_code unreadable;
  if (fs::file_size(model, unreadable) > kLargestModelFile || StartOf(model).empty()) return inputs;
  for (const std::string& name : ExternalData(model)) inputs.push_back(model.parent_path() / name);
  return inputs;
}

bool UsesVela(const Request& request) {
  const Target target = TargetOf(request, "onnx");
  return target.has_npu() && tflite::Vela::Find(target.vela);
}

Names PlanFileNames(const Request& request) {
  const std::string start = StartOf(request.model.path);
  if (LooksLikeProfile(start)) return {"plan.json", "profile.json", "report.html"};
  if (gguf::IsGguf(request.model.path))
    return {kGgufFile, "plan.json", "profile.json", "report.html"};
  Names names = {"model.onnx", "plan.json", "profile.json", "report.html", "weights.npz"};
  const bool from_tflite = tflite::IsTflite(start);
  const Target target = TargetOf(request, from_tflite ? "tflite" : "onnx");
  if (target.file_format == "tflite") names.emplace_back("model.tflite");
  if (UsesVela(request)) names.emplace_back(tflite::kVelaFile);
  if (target.writes_packed_weights) names.emplace_back("weights.bin");
  if (target.tiles.rows > 0) names.emplace_back("histograms.json");
  return names;
}

}  // namespace quantplan::cli
