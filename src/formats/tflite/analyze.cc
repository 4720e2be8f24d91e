// Takes a float graph, from either source, through the passes that make it a blueprint.
#include <algorithm>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/from_onnx/convert.h"
#include "src/formats/tflite/passes.h"
#include "src/passes/analyze.h"

namespace quantplan::tflite {
namespace {

Options OptionsOf(const AnalysisOptions& asked) {
  const Target& target = asked.target;
  Options options{.integer_io = asked.integer_io,
                  .by_first_rules = asked.by_first_rules,
                  .by_second_rules = asked.by_second_rules};
  if (target.tflite_runtime == "micro") options.runtime = Runtime::kMicro;
  if (target.has_npu()) options.runtime = Runtime::kEthosU;
  options.avoids_floats = !target.allows_float && !asked.by_first_rules;
  return options;
}

// Lets a pin name a grid by any tensor of the source that holds its values. `holders` has, for each
// such name, the tensor of the graph.
void AddAliases(const Blueprint& blueprint, const std::map<std::string, int>& holders,
                Structure& structure) {
  const Dataflow& placement = blueprint.placement;
  std::map<int, int> on_grid;  // For each tensor, itself or else its quantized copy.
  for (int t = 0; t < std::ssize(placement.tensors); ++t) {
    if (!placement.IsInteger(t)) continue;
    on_grid[t] = t;
    on_grid.emplace(placement.tensors[t].copy_of, t);
  }
  const std::map<std::string, int> grid_of = structure.GridsByName();
  for (const auto& [name, t] : holders) {
    const bool is_known = grid_of.contains(name) && grid_of.at(name) != kNone;
    if (is_known || !on_grid.contains(t) || placement.tensors[t].is_constant) continue;
    structure.deployment->aliases[name] = grid_of.at(blueprint.links.values[on_grid.at(t)]);
  }
}

// What runs on integers is decided by the types that the file declares, and measured by those that
// its operators really give.
void RequireDeclaredTypes(const Subgraph& graph, const Links& links, const Trace& trace) {
  for (size_t t = 0; const Variable& tensor : graph.tensors) {
    const auto traced = trace.find(links.values[t++]);
    // A complex tensor is computed as pairs of floats.
    if (traced == trace.end() || tensor.source_type || tensor.type == Element::COMPLEX64) continue;
    const bool is_declared_real = tensor.is_float() || tensor.type == Element::FLOAT16;
    if (is_declared_real == (traced->second.type == Type::kFloat)) continue;
    throw InputError("the model is malformed: the tensor '{}' is declared {}, but holds {}",
                     tensor.name, schema::EnumNameElement(tensor.type),
                     NameOf(traced->second.type));
  }
}

Analysis AnalyzeFile(File file, const Tensors& sample, const AnalysisOptions& asked,
                     const std::map<std::string, int>& holders = {}) {
  const auto blueprint = std::make_shared<Blueprint>(std::move(file), OptionsOf(asked));
  Subgraph& graph = blueprint->file.graphs[0];
  const Runtime runtime = blueprint->options.runtime;
  if (runtime != Runtime::kLiteRt) AvoidFaultyKernels(graph, runtime);
  blueprint->placement = PlaceConversions(graph, blueprint->options);
  auto [model, links] = Lower(graph);
  blueprint->links = std::move(links);

  Trace trace = TraceShapes(model, sample);
  RequireDeclaredTypes(graph, blueprint->links, trace);
  Structure structure = Describe(*blueprint, model, trace, asked.batch, asked.target);
  Schedule(model, structure);
  ComputeLiveness(model, structure);
  OrderNodes(structure, model);
  structure.deployment = DescribeDeployment(*blueprint, structure, asked.batch);
  AddAliases(*blueprint, holders, structure);
  PropagateSigns(model, asked.pins, structure);
  for (Grid& grid : structure.grids) grid.signed_storage = true;

  Names warnings = WarningsOf(*blueprint, *structure.deployment);
  if (std::erase_if(blueprint->file.metadata, [](const auto& entry) {
        return entry.first == "OfflineMemoryAllocation";
      }) > 0) {
    warnings.emplace_back(
        "the model's OfflineMemoryAllocation is for its float tensors, and is left out.");
  }
  return {std::move(model), std::move(trace), std::move(structure), warnings, blueprint};
}

Tensor Twice(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.at(0) *= 2;
  const Tensor both(tensor.type(), shape);
  std::ranges::copy(tensor.bytes(), std::ranges::copy(tensor.bytes(), both.As<char>().begin()).out);
  return both;
}

// Whether the simulation can have the source's open batch.
bool TakesBatches(const Model& source, const Tensors& sample, const Model& simulation) try {
  Model open = simulation;
  Tensors batch = sample;
  for (size_t i = 0; Port& input : open.inputs) {
    const Shape declared = source.inputs[i++].shape.value_or(Shape{});
    if (declared.empty() || declared[0] >= 0) return false;
    input.shape->at(0) = -1;
    batch[input.name] = Twice(sample.at(input.name));
  }
  const Tensors single = Session(simulation, Session::Rewrites::kNone).Run(sample);
  const Tensors both = Session(open, Session::Rewrites::kNone).Run(batch);
  return std::ranges::all_of(single, [&](const auto& output) {
    const auto& [name, values] = output;
    return values.rank() > 0 && both.at(name).shape() == Twice(values).shape();
  });
} catch (const InputError&) {
  return false;  // An operator has the batch's size built in.
}

// Gives the simulation's inputs and outputs their shapes. One that has the source's also gets the
// source's names for its sizes.
void DeclarePorts(const Model& source, const Tensors& sample, Analysis& analysis) {
  const bool open_batch = TakesBatches(source, sample, analysis.model);
  const auto declare = [&](std::vector<Port>& ports, const std::vector<Port>& originals) {
    for (Port& port : ports) {
      port.shape = analysis.trace.at(port.name).shape;
      if (open_batch) port.shape->at(0) = -1;
      const Port& original = *std::ranges::find(originals, port.name, &Port::name);
      if (original.shape == port.shape && original.type == port.type) port = original;
    }
  };
  declare(analysis.model.inputs, source.inputs);
  declare(analysis.model.outputs, source.outputs);
}

// TFLite Micro's kernels take no int64 indices. The simulation casts, where the source's inputs or
// indices have another type than the file's.
void AdaptTypes(const Model& source, Runtime runtime, Subgraph& graph) {
  for (Variable& tensor : graph.tensors) {
    if (runtime != Runtime::kLiteRt && tensor.type == Element::INT64 && !tensor.is_constant())
      tensor.type = Element::INT32;
  }
  for (size_t i = 0; const int t : graph.inputs) {
    const Type declared = source.inputs[i++].type;
    if (declared != TypeOf(graph.tensors[t].type)) graph.tensors[t].source_type = declared;
  }
  for (size_t i = 0; const int t : graph.outputs) {
    if (source.outputs[i++].type == Type::kInt64 && graph.tensors[t].type == Element::INT32)
      graph.tensors[t].source_type = Type::kInt64;
  }
}

// Simplifies the graph. Returns the tensor that then holds the values of each of the source's: one
// that was fused into a layer is held by what its reader wrote.
std::map<std::string, int> SimplifyAndTrack(Subgraph& graph,
                                            const std::map<std::string, std::string>& aliases) {
  const Subgraph before = graph;
  const Flow flow_before(before);
  Simplify(graph);
  const Flow flow(graph);
  std::map<std::string, int> holders;
  for (int t = 0; t < std::ssize(before.tensors); ++t) {
    int holder = t;
    while (flow.writer[holder] == kAbsent && flow_before.writer[holder] != kAbsent &&
           flow_before.SoleReader(holder) != kAbsent)
      holder = before.operators[flow_before.SoleReader(holder)].outputs[0];
    holders[before.tensors[t].name] = holder;
  }
  for (const auto& [alias, name] : aliases) {
    if (holders.contains(name)) holders.emplace(alias, holders.at(name));
  }
  return holders;
}

}  // namespace

Analysis Analyze(std::string_view bytes, const Tensors& sample, const AnalysisOptions& options) {
  File file = OpenFloatFile(bytes);
  const bool on_microcontroller = OptionsOf(options).runtime != Runtime::kLiteRt;
  Freeze(file.graphs[0], sample, on_microcontroller);
  if (on_microcontroller) RequireStaticGraph(file.graphs[0]);
  return AnalyzeFile(std::move(file), sample, options);
}

std::variant<Analysis, Names> AnalyzeOnnx(const Model& source, const Tensors& sample,
                                          const AnalysisOptions& options) {
  Converted converted = ConvertOnnx(source, sample);
  if (!converted.obstacles.empty()) return converted.obstacles;
  Subgraph& graph = converted.file.graphs[0];
  for (Variable& tensor : graph.tensors)
    tensor.is_transposed_port = converted.channels_last.contains(tensor.name);
  AdaptTypes(source, OptionsOf(options).runtime, graph);
  const std::map<std::string, int> holders = SimplifyAndTrack(graph, converted.aliases);

  Analysis analysis = AnalyzeFile(std::move(converted.file), sample, options, holders);
  DeclarePorts(source, sample, analysis);
  analysis.model.metadata = source.metadata;
  return analysis;
}

}  // namespace quantplan::tflite
