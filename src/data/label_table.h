#pragma once

#include "src/data/samples.h"
#include "src/data/table.h"

namespace quantplan {

struct TableLabels {
  Ints labels;
  bool by_name = false;  // Then there is one for each sample. Otherwise there is one for each row.
};

// Finds the header, the column of labels and, if there is one, that of the samples' file names.
// Throws InputError where more than one reading is possible.
TableLabels LabelsOfTable(std::vector<TableRow> rows, const Samples::Origin& data,
                          const std::string& label);

// The class that a one-hot or smoothed row stands for, if it is such a row.
std::optional<int64_t> HotClass(std::span<const double> row);

}  // namespace quantplan
