// The ranges of grids and of weights, as monomials of a program in the channels' factors.
//
// A row for each weight would be millions. So a largest magnitude is replaced by a p-norm, which is
// one row for a whole tensor. That also suits the facts: a peak from a few samples is uncertain,
// and a narrow grid clips the largest values anyway.
#pragma once

#include <set>

#include "src/base/matrix.h"
#include "src/base/monomials.h"
#include "src/measure/channel_statistics.h"

namespace quantplan {

// A program about some factors. Variable g is the change of group g's. Every variable is 1 at those
// factors, so a term's coefficient is its value there.
class FactorProgram {
 public:
  explicit FactorProgram(const std::vector<float>& about) : about_(about) {}

  // Whether its rows must be kept sparse.
  [[nodiscard]] bool IsLarge() const;
  // The factor of a channel, given the groups of its tensor.
  [[nodiscard]] gp::Term Factor(const std::vector<int>& groups, int64_t channel) const;
  // A monomial that is at least the sum. Terms that are zero are left out.
  gp::Term Sum(Posynomial terms);
  // A monomial that is the largest of the terms now, and grows as their p-norm does.
  gp::Term Largest(Posynomial terms);

  // The program, without the sums that neither the objective nor a limit depends on.
  [[nodiscard]] gp::Program Pruned(const gp::Term& objective, std::vector<Posynomial> limits) const;

 private:
  const std::vector<float>& about_;
  std::vector<Posynomial> sums_;  // The row that bounds each variable after the groups'.
};

inline double ValueNow(const gp::Term& term) { return std::exp(term.log_coefficient); }

// The width of the interval that a grid must cover.
gp::Term GridRange(const Grid& grid, const ChannelGroups& groups,
                   const ChannelStatistics& statistics, bool symmetric, FactorProgram& program);

// The largest magnitudes of one layer's weights.
class WeightRanges {
 public:
  WeightRanges(const AnalyzedModel& analyzed, const ChannelGroups& groups, int layer);

  // With a scale for each output: each one's range, before its own factor divides it. Rows count by
  // their `sensitivity`.
  [[nodiscard]] Posynomial OfEachOutput(const std::vector<double>& sensitivity,
                                        FactorProgram& program) const;
  // With one scale. The largest weight of each input and of each output enters the norm, and stays
  // in it for later programs.
  gp::Term OfAll(FactorProgram& program);
  // Of each output's weights. They all grow as that of their whole block does.
  [[nodiscard]] Posynomial SumsOfMagnitudes(FactorProgram& program) const;

  const LayerBlocks blocks;
  const ChannelGroups::LayerSides& sides;

 private:
  [[nodiscard]] int64_t InputOf(int64_t output, int64_t column) const {
    return output / blocks.outputs * blocks.inputs + column;
  }
  [[nodiscard]] std::vector<float> InputFactors(const FactorProgram& program) const;

  Tensor values_;
  Matrix peaks_;  // Over the taps. One row an output, and one column for each input that it reads.
  std::set<std::pair<int64_t, int64_t>> largest_;  // Rows and columns.
};

}  // namespace quantplan
