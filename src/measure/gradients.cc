#include "src/measure/gradients.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/measure/activation_statistics.h"
#include "src/passes/weight_layout.h"
#include "src/quantize/patches.h"

namespace quantplan {
namespace {

// Each shape of input has a backward graph with its own copy of the weights. Samples come grouped
// by shape, so only the current one and the one before it are in use.
constexpr size_t kBackwardsHeld = 2;
constexpr int64_t kPatchElementsHeld = 1 << 16;  // Few enough to stay in cache.

// The bias takes up the mean of a change, so the gradient is that for centred inputs. Every run is
// scaled alike, or the few that the model is unsure of would be all that counts.
void Standardize(WeightGradient& gradient, const std::vector<float>& mean_patch) {
  Matrix& weights = gradient.weights;
  for (int64_t c = 0; !mean_patch.empty() && c < weights.rows; ++c) {
    const int64_t group = c * (std::ssize(mean_patch) / weights.columns) / weights.rows;
    AddTo(weights.Row(c), std::span(mean_patch).subspan(group * weights.columns),
          -gradient.bias[c]);
  }
  const auto factor = static_cast<float>(1 / std::sqrt(gradient.output_square));
  for (float& value : weights.values) value *= factor;
}

// Adds the gradient at each row that was looked up along `axis` to that at the table's own row.
void AddLookup(const Ints& indices, int axis, const Tensor& gradient, Matrix& table) {
  if (indices.empty()) return;
  Shape shape = {table.columns, table.columns};
  shape[axis] = std::ssize(indices);
  const Matrix rows = ChannelRows(gradient.Reshaped(shape), axis);
  for (int64_t i = 0; i < rows.rows; ++i)
    AddTo(table.Row((indices[i] + table.rows) % table.rows), rows.Row(i));
}

}  // namespace

Gradients::Gradients(const AnalyzedModel& analyzed, const Scorer& scorer, const Workers& workers)
    : analyzed_(analyzed), scorer_(scorer) {
  for (const Grid& grid : analyzed.structure.grids)
    std::ranges::copy(grid.Rounded(), std::back_inserter(wanted_));
  exposed_ = wanted_;
  for (const Layer& layer : analyzed.structure.layers) {
    wanted_.push_back(layer.sum);
    exposed_.push_back(layer.input);
  }
  for (const Weight& weight : analyzed.structure.weights) {
    for (const Node* lookup : Lookups(weight)) {
      wanted_.push_back(lookup->outputs[0]);
      exposed_.push_back(lookup->inputs[1]);
    }
  }
  const std::shared_ptr<Backward> backward = Build(analyzed.trace);
  blocked_ = backward->adjoint.blocked;
  for (const Port& input : backward->adjoint.model.inputs) {
    if (analyzed.trace.contains(input.name)) exposed_.push_back(input.name);
  }
  std::ranges::copy(scorer.outputs().Watched(), std::back_inserter(exposed_));
  std::ranges::copy(scorer.Seeds(), std::back_inserter(exposed_));
  std::ranges::copy(NamesOf(analyzed.model.inputs), std::back_inserter(exposed_));
  std::erase_if(exposed_, [&](const std::string& name) { return analyzed.model.Constant(name); });
  for (const std::string& name : exposed_)
    backward->shapes.push_back(analyzed.trace.at(name).shape);
  recent_.push_back(backward);
  workers.For(backward->adjoint.gradients.empty() ? 1 : 2, [&](int which) {
    if (which == 0) {
      forward_ = Expose(analyzed.model, exposed_);
    } else {
      backward->session = Session(backward->adjoint.model);
    }
  });
}

std::shared_ptr<Gradients::Backward> Gradients::Build(const Trace& trace) const {
  auto backward = std::make_shared<Backward>();
  backward->adjoint = BuildAdjoint(analyzed_.model, trace, scorer_.Seeds(), wanted_);
  return backward;
}

std::shared_ptr<const Gradients::Backward> Gradients::BackwardFor(const Tensors& feed,
                                                                  const Tensors& values) const {
  std::vector<Shape> shapes;
  for (const std::string& name : exposed_) shapes.push_back(values.at(name).shape());
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find(recent_, shapes, &Backward::shapes);
  if (known != recent_.end()) return *known;
  if (!tracer_) tracer_.emplace(analyzed_.model);
  lock.unlock();
  const std::shared_ptr<Backward> backward = Build((*tracer_)(feed));
  backward->shapes = std::move(shapes);
  // A rule may fail for these shapes, or read a tensor that it did not need before.
  const bool usable = !backward->adjoint.gradients.empty() &&
                      std::ranges::all_of(backward->adjoint.model.inputs, [&](const Port& input) {
                        return values.contains(input.name) || !analyzed_.trace.contains(input.name);
                      });
  if (usable) backward->session = Session(backward->adjoint.model);
  lock.lock();
  if (recent_.size() >= kBackwardsHeld) recent_.pop_front();
  return recent_.emplace_back(backward);
}

std::vector<const Node*> Gradients::Lookups(const Weight& weight) const {
  if ((!weight.is_tied() && !analyzed_.is_decoder) || weight.shape.size() != 2) return {};
  std::vector<const Node*> lookups;
  for (const Node* reader : analyzed_.model.graph.Consumers(weight.name)) {
    if (reader->Is("Gather") && AxisAsInput(*reader, 0, 2) == weight.axis)
      lookups.push_back(reader);
  }
  if (lookups.size() < weight.readers.size()) lookups.clear();
  return lookups;
}

std::string Gradients::Obstacle(const std::string& tensor) const {
  return blocked_.contains(tensor) ? blocked_.at(tensor) : "";
}

std::string Gradients::Obstacle(const Weight& weight) const {
  const std::vector<const Node*> lookups = Lookups(weight);
  if (weight.layers.empty() && lookups.empty()) return "weights that are not a layer's";
  for (const Node* lookup : lookups) {
    if (blocked_.contains(lookup->outputs[0])) return blocked_.at(lookup->outputs[0]);
  }
  for (const int l : weight.layers) {
    const Layer& layer = analyzed_.structure.layers[l];
    std::string obstacle =
        HasPatches(analyzed_.NodeOf(layer)) ? Obstacle(layer.sum) : "the weights of " + layer.op;
    if (!obstacle.empty()) return obstacle;
  }
  return "";
}

Gradients::Run Gradients::Take(const Tensors& feed, int probes, unsigned seed) const {
  Run run{{}, std::vector<Tensors>(probes)};
  run.values = RunExposed(*forward_, feed);
  if (probes == 0) return run;
  const std::shared_ptr<const Backward> backward = BackwardFor(feed, run.values);
  if (!backward->session) return run;
  const Adjoint& adjoint = backward->adjoint;
  std::mt19937 random(seed);
  for (Tensors& probe : run.probes) {
    for (const auto& [tensor, v] : scorer_.Cotangents(run.values, random))
      run.values[adjoint.cotangents.at(tensor)] = v;
    const Tensors results = backward->session->Run(run.values);
    for (const auto& [tensor, output] : adjoint.gradients) probe[tensor] = results.at(output);
  }
  return run;
}

Samples GroupedByShape(const Samples& samples) {
  std::vector<std::pair<std::vector<Shape>, int>> order;
  for (int i = 0; i < samples.size(); ++i) {
    order.emplace_back(std::vector<Shape>{}, i);
    for (const auto& [name, tensor] : samples[i]) order.back().first.push_back(tensor.shape());
  }
  std::ranges::sort(order);
  return {samples.size(), [=](int i) { return samples[order[i].second]; }};
}

std::vector<WeightGradient> Gradients::At(const Weight& weight, const Run& run) const {
  std::vector<WeightGradient> sums(run.probes.size());
  for (WeightGradient& sum : sums) {
    sum = {Matrix(weight.channels(), weight.elements() / weight.channels()),
           std::vector<float>(weight.channels())};
  }
  for (const int l : weight.layers) {
    const Layer& layer = analyzed_.structure.layers[l];
    if (run.probes[0].contains(layer.sum)) AddLayer(layer, run, sums);
  }
  for (const Node* lookup : Lookups(weight)) {
    if (!run.probes[0].contains(lookup->outputs[0])) continue;
    const Tensor* fixed = analyzed_.model.Constant(lookup->inputs[1]);
    const Ints indices = (fixed ? *fixed : run.values.at(lookup->inputs[1])).ToInt64s();
    for (size_t probe = 0; probe < sums.size(); ++probe)
      AddLookup(indices, weight.axis, run.probes[probe].at(lookup->outputs[0]),
                sums[probe].weights);
  }
  return sums;
}

// The gradient at the weights is g x', summed over the positions.
void Gradients::AddLayer(const Layer& layer, const Run& run,
                         std::vector<WeightGradient>& sums) const {
  const Weight& weight = analyzed_.structure.weights[layer.weight];
  const Tensor& input = run.values.at(layer.input);
  const Patches patches(analyzed_.NodeOf(layer), weight.shape, input.shape());
  const int64_t per_group = weight.channels() / patches.groups();
  const int64_t length = patches.length() / patches.groups();
  const int64_t held = std::min(
      patches.positions(), std::max<int64_t>(256, kPatchElementsHeld / patches.length() / 64 * 64));
  const Tensor padded = patches.Pad(input);
  Matrix x(patches.length(), held);
  Matrix g(weight.channels(), held);
  for (int64_t first = 0; first < patches.positions(); first += held) {
    const int64_t count = std::min(held, patches.positions() - first);
    std::vector<int32_t> positions(count);
    std::iota(positions.begin(), positions.end(), first);
    patches.Gather(padded, positions, x.View());
    for (size_t probe = 0; probe < sums.size(); ++probe) {
      WeightGradient& sum = sums[probe];
      patches.GatherOutput(run.probes[probe].at(layer.sum), positions, g.View());
      for (int64_t group = 0; group < patches.groups(); ++group) {
        Multiply(g.View().Rows(group * per_group, per_group).Columns(0, count),
                 x.View().Rows(group * length, length).Columns(0, count).T(),
                 sum.weights.View().Rows(group * per_group, per_group), 1, 1);
      }
      for (int64_t c = 0; c < g.rows; ++c) {
        const std::span<const float> row = g.Row(c).first(count);
        sum.bias[c] += Sum(row);
        sum.output_square += Dot(row, row);
      }
    }
  }
}

std::vector<Fisher> EstimateFishers(const AnalyzedModel& analyzed, const Gradients& gradients,
                                    const std::vector<Moments>& moments, const Samples& samples,
                                    const Setting& setting) {
  const std::vector<Weight>& weights = analyzed.structure.weights;
  std::vector<Fisher> fishers(weights.size());
  for (int first = 0; first < samples.size(); first += analyzed.RunsHeld()) {
    setting.workers.Report("Weighing directions", first, samples.size());
    std::vector<Gradients::Run> runs(std::min(analyzed.RunsHeld(), samples.size() - first));
    setting.workers.For(static_cast<int>(runs.size()), [&](int i) {
      runs[i] = gradients.Take(samples[first + i], 1, ~(setting.seed * 65537 + first + i));
    });
    setting.workers.For(static_cast<int>(weights.size()), [&](int w) {
      if (moments[w].count == 0 || !gradients.Obstacle(weights[w]).empty()) return;
      const bool has_bias = !analyzed.LinearLayer(weights[w])->bias.empty();
      const std::vector<float> mean = has_bias ? moments[w].Mean() : std::vector<float>{};
      for (const Gradients::Run& run : runs) {
        WeightGradient gradient = std::move(gradients.At(weights[w], run)[0]);
        if (!(gradient.output_square > 1e-30 && gradient.output_square < 1e30)) continue;
        Standardize(gradient, mean);
        if (!std::isfinite(SumOfMagnitudes(gradient.weights.values))) continue;
        fishers[w].Add(gradient.weights.View(), std::ssize(moments[w].gram));
      }
    });
  }
  if (!samples.empty())
    setting.workers.Report("Weighing directions", samples.size(), samples.size());
  return fishers;
}

}  // namespace quantplan
