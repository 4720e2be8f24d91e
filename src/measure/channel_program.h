// The geometric program for the channels' factors s. Rounding to steps of size d adds noise of
// variance d^2 / 12, so with x = 2^bits the errors of an activation t and of a layer l are
//
//   sum_c G_tc s_c^2 (R_t / x)^2 / 12           R_t  = the range of r_tc / s_c over the channels
//   sum_oc A_lo B_lc / s_c^2 (W_lo / x)^2 / 12  W_lo = the range of w_loc s_c over the inputs
//
// where G and A are summed squared gradients, r is a channel's peak, and B its mean square. With
// one scale for all of a layer's weights, W is also over the outputs, and their factors enter too.
//
// One profile serves every limit, so the widths are not known yet. The objective is the geometric
// mean of the model's error at the narrowest and at the widest: 1% counts the same at both.
#pragma once

#include "src/measure/channel_statistics.h"

namespace quantplan {

// The widths that plans may choose from, ascending. No activation is rounded if it has none.
struct ChannelWidths {
  std::vector<int> weights;
  std::vector<int> activations;
  bool may_stay_float = false;  // Of activations. It is set if they have no widths.
};

// At the widest of those.
struct ChannelErrors {
  std::vector<double> grids;
  std::vector<double> layers;
};

struct ChannelFactors {
  std::vector<float> factors;  // One a group. Empty if none would lower the error.
  ChannelErrors before;
  ChannelErrors after;
};

ChannelFactors SolveChannelFactors(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                   const ChannelStatistics& statistics, const ChannelWidths& widths,
                                   const Setting& setting);

}  // namespace quantplan
