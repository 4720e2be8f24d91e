#include "src/plan/allocation_problem.h"

#include <algorithm>
#include <functional>

#include "src/base/errors.h"
#include "src/base/text.h"
#include "src/quantize/round_weights.h"

namespace quantplan {
namespace {

constexpr int kScaleBytes = 4;
constexpr int kBiasBytes = 4;

template <typename Width>
const Width* Find(const std::vector<Width>& widths, int bits) {
  const auto found = std::ranges::find(widths, bits, &Width::bits);
  return found == widths.end() ? nullptr : &*found;
}

// Adds to a row what a tensor costs at each of its widths.
void Charge(const AllocationProblem& problem, int tensor,
            const std::function<double(int bits)>& cost, Row& row) {
  if (problem.bits[tensor].size() == 1) {
    row.fixed += cost(problem.bits[tensor][0]);
    return;
  }
  Row::Entry& entry = row.entries.emplace_back(tensor);
  for (const int bits : problem.bits[tensor]) entry.costs.push_back(cost(bits));
}

void AddConstantRows(const Structure& structure, const Target& target, AllocationProblem& problem) {
  const int weights = static_cast<int>(structure.weights.size());
  Row& packed = problem.rows[Quantity::kWeights].emplace_back();
  Row& flash = problem.rows[Quantity::kFlash].emplace_back(
      static_cast<double>(structure.other_constant_bytes));
  for (int w = 0; w < weights; ++w) {
    const Weight& weight = structure.weights[w];
    int64_t biases = 0, integer_biases = 0;
    for (const int l : weight.layers) {
      const Layer& layer = structure.layers[l];
      const bool integer_input = problem.bits[weights + layer.input_grid][0] != kFloatBits;
      biases += !layer.bias.empty();
      integer_biases += layer.bias_in_accumulator && integer_input;
    }
    const int64_t bias_bytes =
        target.bias == Target::Bias::kOwnScale ? PackedBytes(1, target.bias_bits) : kBiasBytes;
    const auto stored = [&](int bits) {
      const int64_t bytes = PackedBytes(weight.stored_elements(), bits);
      const int64_t multiple = target.padding.output_channels;
      const int64_t channels = (weight.channels() + multiple - 1) / multiple * multiple;
      if (bits == kFloatBits) return bytes + biases * kBiasBytes * channels;
      const RoundingOptions rounding = RoundingFor(target, weight, bits);
      if (target.channel_bytes > 0) return bytes + target.channel_bytes * channels;
      int64_t per_scale = kScaleBytes;
      if (target.stores_implied_constants) {
        const bool blocked = rounding.blocks.size > 0;
        const bool product =
            !weight.layers.empty() && structure.layers[weight.layers[0]].NeedsZeroPoints(bits);
        const bool shifted =
            target.unsigned_weights && weight.SaturatesIfSigned(bits, rounding.blocks.size);
        per_scale += blocked ? 0 : integer_biases * kScaleBytes + (product || shifted);
      }
      return bytes + biases * bias_bytes * channels + rounding.ScaleCount(weight) * per_scale;
    };
    Charge(
        problem, w, [&](int bits) { return PackedBytes(weight.stored_elements(), bits); }, packed);
    Charge(problem, w, stored, flash);
  }
  for (int t = weights; t < std::ssize(problem.bits); ++t) {  // A scale and a zero point.
    Charge(
        problem, t,
        [](int bits) { return bits == kFloatBits ? 0 : kScaleBytes + PackedBytes(1, bits); },
        flash);
  }
}

Row MemoryRow(const Structure& structure, const std::vector<int>& activations, int alignment,
              const AllocationProblem& problem) {
  const auto bytes = [&](int a, int bits) {
    return (PackedBytes(structure.activations[a].elements, bits) + alignment - 1) / alignment *
           alignment;
  };
  Row row;
  std::map<int, std::vector<int>> by_grid;
  for (const int a : activations) {
    const Activation& activation = structure.activations[a];
    if (activation.grid != kNone) {
      by_grid[activation.grid].push_back(a);
    } else {
      row.fixed += static_cast<double>(bytes(a, activation.type_bits));
    }
  }
  for (const auto& [grid, members] : by_grid) {
    const auto cost = [&](int bits) {
      int64_t sum = 0;
      for (const int a : members) sum += bytes(a, bits);
      return sum;
    };
    Charge(problem, static_cast<int>(structure.weights.size()) + grid, cost, row);
  }
  return row;
}

void AddSizeRows(const Structure& structure, const Target& target, AllocationProblem& problem) {
  AddConstantRows(structure, target, problem);
  for (const std::vector<int>& live : structure.live) {
    problem.rows[Quantity::kRam].push_back(MemoryRow(structure, live, target.alignment, problem));
  }
  std::vector<int> stored;
  for (int a = 0; a < std::ssize(structure.activations); ++a) {
    if (structure.activations[a].view_of == kNone) stored.push_back(a);
  }
  problem.rows[Quantity::kTraffic].push_back(MemoryRow(structure, stored, 1, problem));
  Row& bops = problem.rows[Quantity::kBops].emplace_back();
  for (const Layer& layer : structure.layers) {
    bops.products.push_back({layer.weight,
                             static_cast<int>(structure.weights.size()) + layer.input_grid,
                             static_cast<double>(layer.macs)});
  }
}

template <typename Width>
double MeasuredError(const std::vector<Width>& widths, int bits, const std::string& name) {
  if (bits == kFloatBits) return 0;
  if (const Width* width = Find(widths, bits)) return width->error;
  std::vector<int> measured;
  measured.reserve(widths.size());
  for (const Width& width : widths) measured.push_back(width.bits);
  throw InputError("the profile has {} at {} bits, but not at {}: plan from the model again", name,
                   Join(measured), bits);
}

}  // namespace

int64_t PackedBytes(int64_t elements, int bits) { return (elements * bits + 7) / 8; }

const WeightWidth* FindWidth(const WeightProfile& weight, int bits) {
  return Find(weight.widths, bits);
}
const GridWidth* FindWidth(const GridProfile& grid, int bits) { return Find(grid.widths, bits); }

double AllocationProblem::Value(const Row& row, const Choice& choice) const {
  double sum = row.fixed;
  for (const Row::Entry& entry : row.entries) sum += entry.costs[choice[entry.tensor]];
  for (const auto& [first, second, factor] : row.products) {
    sum += factor * bits[first][choice[first]] * bits[second][choice[second]];
  }
  return sum;
}

double AllocationProblem::Value(Quantity quantity, const Choice& choice) const {
  double largest = 0;
  for (const Row& row : rows.at(quantity)) largest = std::max(largest, Value(row, choice));
  return largest;
}

Choice AllocationProblem::Widest() const {
  Choice choice;
  for (const auto& widths : bits) choice.push_back(static_cast<int>(widths.size()) - 1);
  return choice;
}

std::vector<int> AllocationProblem::BitsOf(const Choice& choice) const {
  std::vector<int> chosen(bits.size());
  for (size_t t = 0; t < bits.size(); ++t) chosen[t] = bits[t][choice[t]];
  return chosen;
}

AllocationProblem MakeProblem(const Profile& profile, const Target& target,
                              const std::vector<AllowedFormats>& menus, double converter_error) {
  AllocationProblem problem{.converter_error = converter_error};
  for (const AllowedFormats& menu : menus) {
    std::vector<int>& bits = problem.bits.emplace_back(menu.bits);
    bits.insert(bits.end(), menu.reserve.begin(), menu.reserve.end());
  }
  AddSizeRows(profile.structure, target, problem);

  Row& error = problem.rows[Quantity::kError].emplace_back(converter_error);
  Row& promotions = problem.rows[Quantity::kPromotions].emplace_back();
  const int weights = static_cast<int>(profile.weights.size());
  for (int t = 0; t < std::ssize(menus); ++t) {
    const std::string& name = TensorName(profile.structure, t);
    const auto measured = [&](int bits) {
      return t < weights ? MeasuredError(profile.weights[t].widths, bits, name)
                         : MeasuredError(profile.grids[t - weights].widths, bits, name);
    };
    // One tensor in float counts for more than all of them in wide integers.
    const auto promotion = [&](int bits) {
      return bits <= menus[t].bits.back() ? 0 : bits < kFloatBits ? 1 : menus.size() + 1;
    };
    Charge(problem, t, measured, error);
    Charge(problem, t, promotion, promotions);
  }
  for (const auto& [weight, grid, least] : Pairings(profile.structure, target)) {
    const auto is_wide = [](int bits) { return bits > 8 && bits < kFloatBits; };
    if (problem.bits[weight][0] >= least || std::ranges::none_of(problem.bits[grid], is_wide))
      continue;
    Row& row = problem.pairings.emplace_back();
    Charge(problem, weight, [&](int bits) { return bits < least; }, row);
    Charge(problem, grid, is_wide, row);
  }
  return problem;
}

Quantities SizesOf(const Structure& structure, const Target& target, const std::vector<int>& bits) {
  AllocationProblem problem;
  for (const int width : bits) problem.bits.push_back({width});
  AddSizeRows(structure, target, problem);
  Quantities sizes;
  for (const Quantity size : kSizes) sizes[size] = problem.Value(size, problem.Narrowest());
  return sizes;
}

}  // namespace quantplan
