// How large each channel is, and how much the model's error depends on it.
#pragma once

#include "src/measure/analyzed_model.h"
#include "src/measure/scorer.h"
#include "src/passes/channel_groups.h"

namespace quantplan {

// A tensor that is rounded. One without groups counts as a single channel.
struct TensorChannels {
  std::vector<double> above;  // The largest value of each channel,
  std::vector<double> below;  // and the largest negated one. Both are at least 0.
  // The error for each unit of the rounding noise's variance: a sum of squared gradients.
  std::vector<double> sensitivity;
  bool all_whole = true;
};

// Noise of unit variance in the weights between an input and an output costs the product of these.
struct LayerChannels {
  std::vector<double> input_power;
  std::vector<double> output_sensitivity;
};

struct ChannelStatistics {
  std::map<std::string, TensorChannels> tensors;
  std::vector<LayerChannels> layers;
};

ChannelStatistics MeasureChannels(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                  const Outputs& outputs, Metric metric, const Samples& samples,
                                  const Setting& setting);

}  // namespace quantplan
