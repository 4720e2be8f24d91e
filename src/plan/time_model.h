// How long a runtime takes for one sample. It follows from the target's kernel times and the
// model's shapes alone, so that a plan does not depend on how busy the machine was.
#pragma once

#include "src/plan/allocation_problem.h"
#include "src/targets/target.h"

namespace quantplan {

// Times are whole nanoseconds.
class TimeModel {
 public:
  // The target must have times.
  TimeModel(const Structure& structure, const Target& target);

  // It is exact for a problem with one choice, and otherwise never too low.
  [[nodiscard]] Row RowFor(const AllocationProblem& problem) const;

  // Of the layers that read a weight, if it had this format in the allocation.
  [[nodiscard]] double OfLayers(int weight, const NumberFormat& format,
                                const Allocation& allocation) const;

 private:
  // A step runs on integers if all its operands have a format that its kernel takes. Otherwise it
  // runs in float, and converts each activation that is an integer.
  struct Operation {
    double in_float = 0;
    std::vector<std::pair<TensorId, double>> conversions;
    std::vector<TensorId> operands;  // Empty without an integer kernel. The result is the last.
    double on_integers = 0;
    int weight = kNone;
    double unsigned_surcharge = 0;
  };

  void AddStep(const Step& step);
  void AddLayer(const Layer& layer, Operation& operation) const;
  void AddConversion(const Activation& activation, Operation& operation) const;
  [[nodiscard]] std::map<std::string, double> TransposesAfter() const;
  [[nodiscard]] double Time(const std::string& kernel, const std::string& form,
                            const Target::Rates& counts) const;
  [[nodiscard]] bool IsUnsigned(int weight, const NumberFormat& format) const;

  const Structure& structure_;
  const Target& target_;
  std::map<std::string, const Activation*> activations_;
  std::vector<Operation> operations_;
  std::multimap<int, size_t> readers_;  // The operations of each weight.
};

}  // namespace quantplan
