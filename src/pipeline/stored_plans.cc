// The entry points that start from a stored plan.
#include <algorithm>
#include <ranges>
#include <sstream>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/export/check.h"
#include "src/export/encodings.h"
#include "src/export/firmware.h"
#include "src/export/tidl.h"
#include "src/formats/gguf/file.h"
#include "src/formats/onnx/onnx.h"
#include "src/passes/detach_readers.h"
#include "src/pipeline/prepare.h"
#include "src/pipeline/stored_gguf.h"
#include "src/pipeline/stored_program.h"
#include "src/quantplan.h"

namespace quantplan {
namespace {

namespace fs = std::filesystem;

bool IsModelOf(const Profile& profile, const fs::path& path) {
  if (HashFile(path) == profile.key.model_hash) return true;
  if (gguf::IsGguf(path)) return false;
  const std::string bytes = ReadFile(path);
  const bool has_external_data = bytes.find("location") != std::string::npos;
  return has_external_data &&
         HashModel(bytes, ReadOnnx(bytes, path.parent_path())) == profile.key.model_hash;
}

void RequireSameModel(const Profile& profile, const InputFile& file) {
  if (IsModelOf(profile, file.path)) return;
  throw InputError("the plan belongs to another model than {}", file.label);
}

// Images are read as they were for the plan, unless the request says otherwise.
Request WithDataOptions(Request request, const Profile& profile) {
  if (request.data.given()) return request;
  std::istringstream words(profile.key.data_options);
  for (std::string flag, value; words >> flag >> value;) {
    std::ranges::replace(flag, '-', '_');
    SetOption(flag.substr(2), value, request);
  }
  return request;
}

// Whether a grid's range may be wider than a new measurement would make it: the profile fixed it,
// or the search stretched it, which it does by at least a quarter.
bool WasWidened(const StoredPlan& stored, size_t g) {
  const GridProfile& grid = stored.profile.grids[g];
  const GridPlan& planned = stored.verified.grids[g];
  const GridWidth* width = FindWidth(grid, planned.format.bits);
  if (!width) return false;
  const Quantizer usual = grid.GridFor(stored.target, stored.profile.structure.grids[g],
                                       width->bits, width->model.BestRange(width->bits));
  return width->model.least == width->model.most || planned.quantizer.scale > 1.2 * usual.scale;
}

// Asks for the measurement that the plan came from, with every width pinned.
Request RequestForEdits(const StoredPlan& stored, Request request) {
  const Profile& profile = stored.profile;
  request = WithDataOptions(std::move(request), profile);
  request.defaults = profile.key;
  const auto tells_of_factors = [](const std::string& note) {
    return note.starts_with("Channels were equalised") || note.starts_with("The outliers of");
  };
  if (!profile.key.channels_by_program && std::ranges::any_of(profile.notes, tells_of_factors))
    request.earlier_model = std::make_shared<const Model>(stored.model);
  std::istringstream shapes(profile.key.shapes);
  for (std::string shape; shapes >> shape;) SetOption("shape", shape, request);
  request.goal = {.weight_bits = profile.key.weight_bits,
                  .activation_bits = profile.key.activation_bits,
                  .usual_opset = stored.verified.onnx.opset};
  if (stored.verified.onnx.opset_named) request.goal.opset = stored.verified.onnx.opset;
  if (!stored.verified.converters.empty())
    request.goal.max_adc_bits = stored.verified.MeanAdcBits();

  for (size_t w = 0; const Weight& weight : profile.structure.weights) {
    const WeightPlan &now = stored.plan.weights[w], &before = stored.verified.weights[w];
    request.goal.pins.push_back(ExactPin(weight.name, now.format.bits));
    if (!now.is_float() && !now.scales.empty() && now.scales != before.scales)
      request.edited_scales[weight.name] = {now.scales, 0};
    ++w;
  }
  std::vector<Pin> signs;
  std::ranges::transform(profile.key.sign_pins, std::back_inserter(signs), ParsePin);
  for (size_t g = 0; const Grid& grid : profile.structure.grids) {
    const GridPlan &now = stored.plan.grids[g], &before = stored.verified.grids[g];
    const Quantizer& quantizer = now.quantizer;
    const Pin* earlier = LastMatch(signs, grid.tensors);
    Pin::Sign sign = earlier ? earlier->sign : Pin::Sign::kByRule;
    if (!before.is_float() && quantizer.integers.is_signed != before.quantizer.integers.is_signed) {
      sign = quantizer.integers.is_signed ? Pin::Sign::kSigned : Pin::Sign::kUnsigned;
    }
    request.goal.pins.push_back(ExactPin(NameBeforeMul(profile.structure, grid.tensors[0]),
                                         now.format.bits,
                                         now.is_float() ? Pin::Sign::kByRule : sign));
    const bool moved = quantizer.scale != before.quantizer.scale ||
                       quantizer.zero_point != before.quantizer.zero_point;
    const bool kept = now.format == before.format &&
                      quantizer.integers.is_signed == before.quantizer.integers.is_signed &&
                      WasWidened(stored, g);
    if (!now.is_float() && quantizer.scale > 0 && (moved || kept))
      request.edited_scales[grid.tensors[0]] = {{quantizer.scale}, quantizer.zero_point};
    ++g;
  }
  return request;
}

void RequireLegal(std::vector<Violation> violations) {
  // No edit can give an operator an integer kernel, so that stays a warning.
  std::erase_if(violations, [](const Violation& v) { return v.rule == kFloatOperatorRule; });
  if (violations.empty()) return;
  throw InputError("the edited plan is not legal: {}",
                   Join(violations | std::views::take(3) |
                            std::views::transform([](const Violation& v) { return Describe(v); }),
                        "; "));
}

void AddProgram(const StoredPlan& stored, const fs::path& folder, ExportResult& result) {
  if (std::string program = ProgramOf(stored, ReadFile(folder / "plan.json")); !program.empty()) {
    result.files["program.gp"] = std::move(program);
  } else {
    result.notes.emplace_back(
        "There is no program.gp, as this plan has no program with an optimum.");
  }
}

ExportResult ExportGguf(const StoredPlan& stored, const fs::path& folder, const Request& request) {
  if (request.model.given()) RequireSameModel(stored.profile, request.model);
  ExportResult result;
  AddProgram(stored, folder, result);
  result.notes.emplace_back(
      "A GGUF's blocks hold their own scales, so there are no encodings for other tools.");
  return result;
}

void AddExports(const StoredPlan& stored, const fs::path& folder, ExportResult& result) {
  result.files.merge(
      ModelFiles(stored.model, stored.profile, stored.verified, stored.parameters, stored.target));
  if (!stored.tflite.empty()) result.files["model.tflite"] = stored.tflite;
  if (stored.tflite.empty() && stored.target.file_format == "tflite")
    result.notes.emplace_back(
        "This plan has no .tflite, so there is no firmware. The warnings in its plan.json say why; "
        "if none does, plan from the model again.");
  if (HasFirmware(stored)) result.files.merge(FirmwareFiles(stored, result.notes));
  result.files.merge(EncodingFiles(stored, result.notes));
  result.files.merge(TidlFiles(stored, result.notes));
  if (!stored.target.caveat.empty() && !result.refitted)
    result.notes.push_back(stored.target.caveat);
  AddProgram(stored, folder, result);
  Files adjusted = OnnxFiles(stored.model, "adjusted_float.onnx");
  if (adjusted.size() == 1) {
    result.files.merge(adjusted);
    return;
  }
  // Its external data has the name that the quantized model's would have.
  for (auto& [name, bytes] : adjusted) result.files["adjusted_float/" + name] = std::move(bytes);
}

}  // namespace

ExportResult ExportPlan(const fs::path& folder, const Request& request, const Progress& progress) {
  if (const auto gguf = ReadStoredGgufPlan(folder)) return ExportGguf(*gguf, folder, request);
  const StoredPlan stored = ReadStoredPlan(folder);
  if (request.model.given()) RequireSameModel(stored.profile, request.model);
  ExportResult result;
  if (stored.edited.empty()) {
    AddExports(stored, folder, result);
    return result;
  }
  // The scales beside an edited width are those of the old one, so only widths can be judged yet.
  std::vector<Violation> violations =
      CheckPlan(stored.profile.structure, stored.plan, stored.target, nullptr);
  std::erase_if(violations, [](const Violation& v) {
    return !v.rule.ends_with("_bits") && v.rule != "pairing";
  });
  RequireLegal(violations);
  const std::string names =
      Join(stored.edited | std::views::take(3)) + (stored.edited.size() > 3 ? " and more" : "");
  if (!request.model.given() || !request.calib.given()) {
    throw InputError(
        "plan.json was edited ({}), so it must be fitted and verified again: give --model and "
        "--calib",
        names);
  }
  const ScratchFolder scratch;
  const PlanResult& refitted =
      result.refitted.emplace(PlanModel(RequestForEdits(stored, request), progress));
  RequireLegal(refitted.plan.violations);
  result.files = FilesOf(refitted);
  result.notes.push_back(
      std::format("plan.json was edited ({}), so it was fitted and verified again.", names));
  WriteTogether(scratch / "plan", result.files);
  AddExports(ReadStoredPlan(scratch / "plan"), scratch / "plan", result);
  return result;
}

Files PlanVectors(const fs::path& folder, const Request& request, int sample,
                  const VectorOptions& options) {
  if (ReadStoredGgufPlan(folder)) {
    throw InputError(
        "a GGUF plan has no test vectors, as it fixes no integers between its layers. llama.cpp's "
        "llama-eval-callback prints a run's tensors");
  }
  const StoredPlan stored = ReadStoredPlan(folder);
  if (!stored.edited.empty()) {
    throw InputError(
        "plan.json was edited ({}): run `quantplan export` on it, and give its output here",
        stored.edited[0]);
  }
  if (request.model.given()) RequireSameModel(stored.profile, request.model);
  const std::vector<Port>& inputs = stored.model.inputs;
  const Samples samples =
      request.calib.given()
          ? Samples::Open(request.calib, inputs, WithDataOptions(request, stored.profile).data)
          : Samples::Synthetic(inputs, sample + 1, stored.profile.key.seed);
  if (sample < 0 || sample >= samples.size()) {
    throw InputError("there is no sample {}: {} has {}, counted from 0", sample,
                     request.calib.label, samples.size());
  }
  return VectorFiles(stored, samples[sample], options);
}

std::vector<Violation> CheckStoredPlan(const fs::path& folder, const Request& request) {
  const std::optional<StoredPlan> gguf = ReadStoredGgufPlan(folder);
  const StoredPlan stored = gguf ? *gguf : ReadStoredPlan(folder);
  const Target target =
      request.target || request.target_file.given() ? TargetOf(request, "") : stored.target;
  if (gguf) {
    std::vector<Violation> found =
        CheckPlan(stored.profile.structure, stored.plan, target, nullptr);
    if (const auto violation = CheckGgufFile(folder, stored.plan)) found.push_back(*violation);
    return found;
  }
  // The stored integers are those of the plan before any edit.
  std::vector<Violation> found = CheckPlan(stored.profile.structure, stored.plan, target,
                                           stored.edited.empty() ? &stored.parameters : nullptr);
  // Under the first rules, no ONNX model was meant to get one.
  const bool needs_tflite = stored.target.file_format == "tflite" &&
                            target.file_format == "tflite" &&
                            stored.profile.key.tflite_rules != MeasurementKey::kFirstTfliteRules;
  if (needs_tflite && stored.tflite.empty())
    found.push_back({"the model", "tflite_file", "there is no model.tflite for the target to run"});
  return found;
}

}  // namespace quantplan
