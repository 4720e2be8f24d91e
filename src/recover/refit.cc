// A layer's quantized inputs x differ from the float ones, so its output is off by some r even with
// exact weights W. Ridge regression finds the change D that best cancels r from x,
//
//   D = cov(r, x) (cov(x, x) + damping)^-1,
//
// and W + D is rounded with compensation. Where the layer feeds a residual
// sum, r includes the error of the other branch, so that error stops accumulating there too.
#include <algorithm>

#include "src/base/statistics.h"
#include "src/passes/weight_layout.h"
#include "src/quantize/patches.h"
#include "src/recover/recover.h"
#include "src/recover/streams.h"

namespace quantplan {
namespace {

// Both models' live activations are held for every run, which limits the runs.
constexpr int kMostRuns = 224;
constexpr int64_t kMostBytesHeld = int64_t{1} << 30;
// Sums are taken in this many parts, whatever the threads, so that they do not depend on them.
constexpr int kShards = 4;
constexpr int64_t kLeastColumnsAtOnce = 256;  // With fewer, a matrix product is slow.

// Patches of the quantized input, and what the exact weights' output lacks at each.
struct Observations {
  Matrix x;
  Matrix r;
};

struct Sums {
  Moments x;
  Matrix rx;
  std::vector<float> r;
};

class LayerFit {
 public:
  LayerFit(const AnalyzedModel& analyzed, const Layer& layer, const Streams& streams,
           const Setting& setting, int fit_runs)
      : layer_(layer),
        weight_(analyzed.structure.weights[layer.weight]),
        streams_(streams),
        setting_(setting),
        exact_(ChannelRows(analyzed.model.constants.at(weight_.name), weight_.axis)),
        node_(analyzed.NodeOf(layer)),
        groups_(node_.Int("group", 1)),
        per_run_(std::min(ElementCount(analyzed.trace.at(layer.product).shape) / exact_.rows,
                          setting.effort.PatchesPerRun(exact_.columns, fit_runs))),
        fit_runs_(fit_runs) {
    const Node* sum = analyzed.model.SoleConsumer(layer.output);
    if (!sum || !sum->Is("Add") || layer.output != layer.sum) return;
    const std::string& other = sum->inputs[sum->inputs[0] == layer.output ? 1 : 0];
    const Tensors& live = streams.exact(0);
    if (live.contains(other) &&
        analyzed.trace.at(other).shape == analyzed.trace.at(layer.output).shape)
      branch_ = other;
  }

  [[nodiscard]] RoundedWeights Fit(const NumberFormat& format, const LayerHessian& hessian) const {
    const Sums sums = Accumulate();
    const bool has_bias = !layer_.bias.empty();
    const std::vector<Curvature> curvature = Factor(sums.x, has_bias);
    const std::vector<float> mean = sums.x.Mean();
    const float share = 1 / static_cast<float>(sums.x.count);

    Matrix fitted = exact_;
    const int64_t per_group = exact_.rows / groups_;
    for (int64_t group = 0; group < groups_; ++group) {
      const std::vector<int>& order = curvature[group].order;
      Matrix change(per_group, exact_.columns);
      for (int64_t i = 0, c = group * per_group; i < per_group; ++i, ++c) {
        for (int64_t k = 0; k < change.columns; ++k) {
          const float centring = has_bias ? sums.r[c] * mean[group * change.columns + order[k]] : 0;
          change(i, k) = share * (sums.rx(c, order[k]) - centring);
        }
      }
      SolveRight(curvature[group].lower, change);
      for (int64_t i = 0; i < per_group; ++i) {
        for (int64_t k = 0; k < change.columns; ++k)
          fitted(group * per_group + i, order[k]) += change(i, k);
      }
    }
    const RoundingOptions options =
        RoundingFor(setting_.target, weight_, format, setting_.effort.scale_trials);
    RoundedWeights rounded =
        RoundCompensated(fitted, hessian, format.codec->fit(fitted, options, setting_.workers),
                         options, setting_.workers);
    Polish(fitted, hessian, options, setting_.workers, rounded);
    if (has_bias) {
      rounded.bias_change = BiasCorrection(exact_, rounded, mean);
      AddTo(rounded.bias_change, sums.r, share);
    }
    return rounded;
  }

  // The squared error that a rounding leaves on each of these runs.
  [[nodiscard]] std::vector<double> Errors(const RoundedWeights& rounded,
                                           const std::vector<Observations>& runs) const {
    Matrix lost = exact_;
    AddTo(lost.values, rounded.Dequantized().values, -1);
    std::vector<double> errors(runs.size());
    setting_.workers.For(static_cast<int>(runs.size()), [&](int run) {
      Matrix error = runs[run].r;
      Apply(lost, runs[run].x, error);
      for (size_t c = 0; error.columns > 0 && c < rounded.bias_change.size(); ++c) {
        for (float& value : error.Row(c)) value -= rounded.bias_change[c];
      }
      errors[run] = Dot(error.values, error.values);
    });
    return errors;
  }

  // On the `count` runs that follow those of the fit.
  [[nodiscard]] bool Beats(const RoundedWeights& challenger, const RoundedWeights& holder,
                           int count) const {
    std::vector<Observations> runs(count);
    setting_.workers.For(count,
                         [&](int i) { runs[i] = Observe(fit_runs_ + i, fit_runs_ + i + 1); });
    return IsBetter(Errors(challenger, runs), Errors(holder, runs));
  }

 private:
  // y += weights * x, group by group.
  void Apply(const Matrix& weights, const Matrix& x, Matrix& y) const {
    const int64_t rows = weights.rows / groups_;
    for (int64_t g = 0; g < groups_; ++g) {
      Multiply(weights.View().Rows(g * rows, rows),
               x.View().Rows(g * weights.columns, weights.columns), y.View().Rows(g * rows, rows),
               1, 1);
    }
  }

  [[nodiscard]] Observations Observe(int first, int end) const {
    PatchSample sample(node_, weight_.shape);
    for (int run = first; run < end; ++run) {
      std::mt19937 random(setting_.seed + run * 4099 + layer_.weight);
      const Shape& shape = streams_.exact(run).at(layer_.input).shape();
      // A selection, such as that of boxes, can leave the two sides without common positions.
      sample.AddRun(shape, shape == streams_.quantized(run).at(layer_.input).shape() ? per_run_ : 0,
                    random);
    }
    const auto gather = [&](bool exact, const std::string& tensor, int64_t rows) {
      return sample.Gather(
          [&](int run) -> const Tensor& {
            return (exact ? streams_.exact(first + run) : streams_.quantized(first + run))
                .at(tensor);
          },
          rows);
    };
    Observations seen{gather(false, layer_.input, 0)};
    Matrix lack = gather(true, layer_.input, 0);
    AddTo(lack.values, seen.x.values, -1);
    seen.r =
        branch_.empty() ? Matrix(exact_.rows, lack.columns) : gather(true, branch_, exact_.rows);
    if (!branch_.empty()) AddTo(seen.r.values, gather(false, branch_, exact_.rows).values, -1);
    Apply(exact_, lack, seen.r);
    return seen;
  }

  [[nodiscard]] Sums Accumulate() const {
    std::vector<Sums> shards(
        kShards, {{}, Matrix(exact_.rows, exact_.columns), std::vector<float>(exact_.rows)});
    const int64_t rows = exact_.rows / groups_;
    const auto add = [&](const Observations& seen, Sums& sums) {
      sums.x.Add(seen.x.View(), groups_);
      for (int64_t g = 0; g < groups_; ++g) {
        Multiply(seen.r.View().Rows(g * rows, rows),
                 seen.x.View().Rows(g * exact_.columns, exact_.columns).T(),
                 sums.rx.View().Rows(g * rows, rows), 1, 1);
      }
      for (int64_t c = 0; c < exact_.rows; ++c) sums.r[c] += Sum(seen.r.Row(c));
    };
    const int at_once = static_cast<int>((kLeastColumnsAtOnce + per_run_ - 1) / per_run_);
    setting_.workers.For(kShards, [&](int shard) {
      const int stop = fit_runs_ * (shard + 1) / kShards;
      for (int run = fit_runs_ * shard / kShards; run < stop; run += at_once)
        add(Observe(run, std::min(run + at_once, stop)), shards[shard]);
    });
    for (int shard = 1; shard < kShards; ++shard) {
      shards[0].x.Add(shards[shard].x);
      AddTo(shards[0].rx.values, shards[shard].rx.values);
      AddTo(shards[0].r, shards[shard].r);
    }
    return std::move(shards[0]);
  }

  const Layer& layer_;
  const Weight& weight_;
  const Streams& streams_;
  const Setting& setting_;
  Matrix exact_;
  const Node& node_;
  int64_t groups_;
  int64_t per_run_;
  int fit_runs_;
  std::string branch_;
};

// As many runs as the two streams can hold at the peak of their live tensors.
int RunsThatFit(const Structure& structure) {
  int64_t peak = 1;
  for (const std::vector<int>& live : structure.live) {
    int64_t elements = 0;
    for (const int a : live) elements += ElementCount(structure.activations[a].shape);
    peak = std::max(peak, elements);
  }
  return static_cast<int>(
      std::min<int64_t>(kMostRuns, kMostBytesHeld / (2 * sizeof(float) * peak)));
}

// A value that is not a tensor of numbers, such as a sequence, cannot be held between steps. The
// steps after the last layer are not run.
bool HoldsOnlyTensors(const Structure& structure) {
  std::set<std::string> others;
  for (const Activation& activation : structure.activations) {
    if (activation.type_bits == 0) others.insert(activation.name);
  }
  bool was_read = false;
  for (const Step& step : structure.steps) {
    for (const std::string& input : step.inputs) was_read |= others.contains(input);
    if (was_read && step.layer != kNone) return false;
  }
  return true;
}

}  // namespace

void Refit(const AnalyzedModel& analyzed, const std::vector<LayerHessian>& hessians,
           const Calibration& calibration, const Setting& setting, Candidate& candidate) {
  auto& [plan, rounded] = candidate;
  const Structure& structure = analyzed.structure;
  // In a decoder, a refit takes longer than all the rest.
  if (analyzed.is_decoder) return;
  if (std::ranges::none_of(structure.weights,
                           [&](const Weight& w) { return analyzed.LinearLayer(w); }))
    return;
  const int runs = RunsThatFit(structure);
  const Samples check = calibration.check.First(runs / 4);
  const Samples fit = calibration.fit.First(runs - check.size());
  if (check.empty() || !HoldsOnlyTensors(structure)) {
    plan.notes.emplace_back(
        "The layers were not refitted: the model's activations cannot be held in memory between "
        "steps.");
    return;
  }
  Streams streams(analyzed, plan, {fit, check}, setting.workers);
  Tensors others;  // The weights that other nodes than layers read.
  for (size_t w = 0; w < rounded.size(); ++w) {
    const Weight& weight = structure.weights[w];
    if ((weight.layers.empty() || weight.is_tied()) && !plan.weights[w].is_float())
      others[weight.name] = rounded[w].Dequantized(weight);
  }
  Tensors constants = others;
  const int layers = static_cast<int>(structure.layers.size());
  for (int s = 0, done = 0; s < std::ssize(structure.steps); ++s) {
    if (structure.steps[s].layer == kNone) continue;
    setting.workers.Report("Refitting layers", done++, layers);
    streams.AdvanceTo(s, constants);
    constants = others;
    const Layer& layer = structure.layers[structure.steps[s].layer];
    const Weight& weight = structure.weights[layer.weight];
    RoundedWeights& current = rounded[layer.weight];
    WeightPlan& planned = plan.weights[layer.weight];
    if (planned.is_float()) continue;
    if (analyzed.LinearLayer(weight) && !planned.edited && !weight.is_tied()) {
      const LayerFit layer_fit(analyzed, layer, streams, setting, fit.size());
      RoundedWeights refitted = layer_fit.Fit(planned.format, hessians[layer.weight]);
      const std::vector<RuleLoad> loads =
          Legalize(analyzed, setting.target, plan, layer.weight, refitted);
      if (layer_fit.Beats(refitted, current, check.size())) {
        current = std::move(refitted);
        planned.method = RoundingMethod::kRefitted;
        planned.raised = loads;
      }
    }
    constants[weight.name] = current.Dequantized(weight);
    if (!layer.bias.empty())
      constants[layer.bias] =
          Tensor::Floats({weight.channels()}, CorrectedBias(analyzed.model, layer, current));
  }
  setting.workers.Report("Refitting layers", layers, layers);
}

}  // namespace quantplan
