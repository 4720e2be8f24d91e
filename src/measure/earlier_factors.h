// Plans from before the program for the channels' factors had them from two rules of thumb. The
// scales in such a plan are for those factors, so an edit to it is fitted with them again.
#pragma once

#include "src/measure/analyzed_model.h"
#include "src/passes/channel_groups.h"

namespace quantplan {

// One for each group, read from the float model that was stored with the plan.
std::vector<float> EarlierFactors(const AnalyzedModel& analyzed, const ChannelGroups& groups,
                                  const Model& stored);

}  // namespace quantplan
