#pragma once

#include "src/base/workers.h"
#include "src/data/samples.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"
#include "src/targets/target.h"

namespace quantplan {

// A float model that is ready to be measured.
struct AnalyzedModel {
  Model model;
  Trace trace;
  Structure structure;
  // Finds the structure of a model. Rewrites that add nodes are left out if it is not set.
  std::function<Structure(Model&, const Trace&)> analyze;
  // Weights that are rounded to nearest, since their covariances would cost too much.
  std::set<std::string> uncompensated;
  // A decoder's run has many tokens and takes long, so it is measured in ways of its own.
  bool is_decoder = false;

  [[nodiscard]] const Node& NodeOf(const Layer& layer) const {
    return *model.graph.Producer(layer.product);
  }
  // As Extract, but inputs have their ranks, and lists of sizes their lengths. Without those the
  // runtime refuses operators such as Resize.
  [[nodiscard]] Model Part(const std::map<std::string, Type>& given, const Names& outputs) const;
  // The layer that has these weights to itself and can be written with patches, or null.
  [[nodiscard]] const Layer* LinearLayer(const Weight& weight) const;
  // How many runs' activations are held at once. It does not depend on the threads, so neither do
  // the sums over them.
  [[nodiscard]] int RunsHeld() const;
  // Fills `uncompensated` with the costliest weights, until the rest fit a budget.
  void BudgetCompensation();
  // The multiplications of one product of each compensated weight with its covariance.
  [[nodiscard]] double CompensationWork() const;
};

// The calibration samples, in two parts that do not overlap.
struct Calibration {
  Samples fit;    // What weights are rounded against.
  Samples check;  // What errors are measured on, and what confirms each step of recovery.
};

// How much work is spent.
struct Effort {
  std::string name;
  int most_fit_runs;
  int most_check_runs;
  int most_fisher_runs;
  int most_channel_runs;  // For the peaks of channels.
  int least_patches;      // For a layer's covariance,
  int patches_per_input;  // or this many times a patch's length, if that is more.
  int scale_trials;
  int range_trials;
  int probes;  // Per run.
  bool refit;

  // Large models get fewer of these: the runs for the Fisher factors, and the plans that are built
  // to come closer to an accuracy limit that one already meets.
  [[nodiscard]] int FisherRuns(const AnalyzedModel& analyzed) const;
  [[nodiscard]] int RoundsToImprove(const AnalyzedModel& analyzed) const;

  [[nodiscard]] int64_t PatchesPerRun(int64_t patch_length, int runs) const {
    return std::max<int64_t>(least_patches, patches_per_input * patch_length) / runs + 1;
  }
};

// "normal" or "fast". Throws InputError.
const Effort& FindEffort(const std::string& name);

// What every stage that runs the model is given.
struct Setting {
  const Target& target;
  const Effort& effort;
  unsigned seed = 0;
  Workers workers;
};

}  // namespace quantplan
