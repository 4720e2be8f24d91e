#include "src/pipeline/deploy.h"

#include "src/base/errors.h"
#include "src/export/quantized_graph.h"
#include "src/formats/tflite/encoding.h"
#include "src/formats/tflite/micro/arena.h"
#include "src/formats/tflite/micro/flash.h"
#include "src/pipeline/evaluate.h"
#include "src/plan/planner.h"

namespace quantplan {
namespace {

std::vector<PortPlan> PortsOf(const tflite::Subgraph& graph, const Deployment& deployment) {
  std::vector<PortPlan> ports;
  const auto add = [&](int t, bool is_input) {
    const tflite::Variable& tensor = graph.tensors[t];
    const tflite::Encoding encoding = tflite::EncodingOf(tensor);
    ports.push_back({.name = tensor.name,
                     .is_input = is_input,
                     .transposed = std::ranges::count(deployment.transposed_ports, tensor.name) > 0,
                     .shape = tensor.Sizes(),
                     .type = tflite::TypeOf(tensor.type),
                     .scale = encoding.scale,
                     .zero_point = encoding.zero_point});
  };
  for (const int t : graph.inputs) add(t, true);
  for (const int t : graph.outputs) add(t, false);
  return ports;
}

void CountMemory(std::string_view flashed, Deployed& deployed) {
  const tflite::File file = tflite::ParseFile(flashed);
  const tflite::Arena arena = tflite::PlanArena(file);
  deployed.sizes[kFlash] = static_cast<double>(flashed.size());
  deployed.sizes[kRam] = static_cast<double>(arena.total());
  deployed.memory = {.flash = tflite::FlashParts(file, std::ssize(flashed)),
                     .ram = {{"tensors", arena.tensors},
                             {"scratch", arena.scratch},
                             {"gaps", arena.gaps},
                             {"bookkeeping", arena.bookkeeping}}};
}

void CompileForNpu(tflite::Vela& vela, Deployed& deployed) try {
  const tflite::Compiled& compiled = vela.Compile(deployed.tflite);
  CountMemory(compiled.file, deployed);
  deployed.memory->npu = compiled.report;
  deployed.compiled = compiled.file;
} catch (const InputError& error) {
  deployed.vela_error = error.what();
}

}  // namespace

std::string WriteTflite(const PlanningInputs& inputs, const Plan& plan,
                        const Parameters& parameters) {
  const AnalyzedModel& analyzed = inputs.analyzed;
  return tflite::Write(*inputs.blueprint, PlaceQuantizers(analyzed.model, analyzed.structure, plan,
                                                          parameters, WeightSigns::kAsPlanned));
}

Deployed Deploy(const PlanningInputs& inputs, const Plan& plan, const Parameters& parameters) {
  const Deployment& deployment = *inputs.analyzed.structure.deployment;
  Deployed deployed{WriteTflite(inputs, plan, parameters)};
  deployed.sizes[kFileSize] = static_cast<double>(deployed.tflite.size());
  deployed.ports = PortsOf(tflite::ParseFile(deployed.tflite).graphs[0], deployment);
  if (inputs.vela) {
    CompileForNpu(*inputs.vela, deployed);
  } else if (deployment.on_microcontroller && !inputs.target.has_npu()) {
    CountMemory(deployed.tflite, deployed);
  }
  return deployed;
}

void CalibrateCosts(const PlanningInputs& inputs, Measurement& measurement) {
  Profile& profile = measurement.profile;
  Deployment& deployment = *profile.structure.deployment;
  for (size_t w = 0; inputs.target.has_npu() && w < profile.weights.size(); ++w) {
    std::map<int, int64_t>& bytes = deployment.compressed_bytes.emplace_back();
    for (const WeightWidth& width : profile.weights[w].widths) {
      bytes[width.bits] = tflite::EstimateCompressedBytes(
          profile.structure.weights[w], measurement.rounded[w].at(width.format).Restored().codes);
    }
  }

  Goal unlimited{.weight_bits = inputs.goal.weight_bits,
                 .activation_bits = inputs.goal.activation_bits,
                 .integer_io = inputs.goal.integer_io};
  // Limits in percent are of the sizes at 8 bits, so those should be the exact ones.
  if (unlimited.activation_bits.size() > 1) unlimited.activation_bits.resize(1);
  const Plan plan = Planner(profile, inputs.target, unlimited).Within(INFINITY).value();
  Candidate candidate = RoundWeights(inputs.analyzed, measurement, inputs.setting(), plan);
  SettleScales(inputs.analyzed, inputs.target, candidate);
  const Amounts real = Deploy(inputs, candidate.plan, ParametersOf(inputs, candidate)).sizes;
  if (inputs.target.has_npu() && real.contains(kRam))
    deployment.arena_share = real.at(kRam) / plan.totals.at(kRam);
  const Amounts estimates = CostModel{profile.structure, inputs.target}.Totals(plan.allocation());
  const auto offset = [&](Resource size) {
    return real.contains(size) ? std::llround(real.at(size) - estimates.at(size)) : 0;
  };
  deployment.file_offset = offset(kFileSize);
  deployment.flash_offset = inputs.target.has_npu() ? offset(kFlash) : 0;
  deployment.arena_offset = offset(kRam);
}

}  // namespace quantplan
