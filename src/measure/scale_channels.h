#pragma once

#include "src/measure/channel_program.h"

namespace quantplan {

struct ChannelScaling {
  const Outputs& outputs;
  Metric metric;
  ChannelWidths widths;
  Editable editable;
  const Model* earlier = nullptr;  // If set, the factors are those that this model has.
};

struct ScaledChannels {
  int between_layers = 0;  // Layers whose input was scaled by the layers that write it,
  int after_floats = 0;    // and inputs that a norm or a multiplier now scales.
};

// Gives each channel the factor that makes the predicted error least. The float model's outputs
// stay as they are.
ScaledChannels ScaleChannelsOf(AnalyzedModel& analyzed, const ChannelScaling& scaling,
                               const Samples& samples, const Setting& setting);

}  // namespace quantplan
