// A request whose files are in a folder of its own.
#pragma once

#include <initializer_list>

#include "src/quantplan.h"
#include "src/runtime/session.h"
#include "tests/support/models.h"

namespace quantplan {

using OptionList = std::vector<std::pair<std::string, std::string>>;

struct Job {
  // `samples` has an array for each input, whose first axis counts the samples.
  Job(std::string model_bytes, const Tensors& samples);

  InputFile Save(const std::string& name, const std::string& bytes) const;
  [[nodiscard]] Request With(const OptionList& options) const;
  [[nodiscard]] PlanResult Plan(const OptionList& options = {}) const {
    return PlanModel(With(options));
  }
  // Of the written model's worst output, in the runtime.
  [[nodiscard]] double Sqnr(const PlanResult& result, const Tensors& feed,
                            Session::Rewrites rewrites = Session::Rewrites::kDefault) const;

  // Of the written model's output "y", which holds rows of probabilities.
  [[nodiscard]] double Kl(const PlanResult& result, const Tensors& feed) const;

  std::string model;
  ScratchFolder folder;
  Request request;
};

// The width of each weight, then of each grid.
std::vector<int> WidthsOf(const Plan& plan);

// Four convolutions, one of them depthwise, a residual sum and a classifier, on [N, 3, 8, 8].
std::string SmallNetwork();
Job SmallJob(int samples = 128);

std::string ExamplePath(const std::string& file);

}  // namespace quantplan
