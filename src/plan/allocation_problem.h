// The discrete problem: what each width of each tensor adds to each quantity.
#pragma once

#include <map>
#include <vector>

#include "src/plan/allowed_formats.h"

namespace quantplan {

// For each tensor, an index into its widths.
using Choice = std::vector<int>;

// A sum over tensors. A quantity is the largest of its rows: RAM has one for each live set.
struct Row {
  struct Entry {
    int tensor;
    std::vector<double> costs;  // One for each width.
  };
  // factor * the bits of one tensor * the bits of the other.
  struct Product {
    int first, second;
    double factor;
  };

  double fixed = 0;
  std::vector<Entry> entries;
  std::vector<Product> products;
};

struct AllocationProblem {
  std::vector<std::vector<int>> bits;  // For each tensor, ascending.
  std::map<Quantity, std::vector<Row>> rows;
  // Each counts two widths that may not go together, and must come to at most 1.
  std::vector<Row> pairings;
  double converter_error = 0;  // A part of every choice's error.

  [[nodiscard]] double Value(const Row& row, const Choice& choice) const;
  [[nodiscard]] double Value(Quantity quantity, const Choice& choice) const;
  [[nodiscard]] Choice Narrowest() const { return Choice(bits.size()); }
  [[nodiscard]] Choice Widest() const;
  [[nodiscard]] std::vector<int> BitsOf(const Choice& choice) const;
};

// With each menu's reserve among the widths. Throws InputError on a width that was not measured.
AllocationProblem MakeProblem(const Profile& profile, const Target& target,
                              const std::vector<AllowedFormats>& menus, double converter_error = 0);

// Every size, for one width a tensor.
Quantities SizesOf(const Structure& structure, const Target& target, const std::vector<int>& bits);

// Null for float.
const WeightWidth* FindWidth(const WeightProfile& weight, int bits);
const GridWidth* FindWidth(const GridProfile& grid, int bits);

int64_t PackedBytes(int64_t elements, int bits);

}  // namespace quantplan
