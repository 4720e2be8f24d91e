// Where the channels of an operator's first input go, if it commutes with a factor for each.
#pragma once

#include <optional>

#include "src/passes/channel_groups.h"

namespace quantplan {

// The output's axis, with what `input` has for each channel at the places that the channel goes to,
// and kNone where zeros are padded. Nothing if the operator mixes channels, is not positively
// homogeneous, or is unknown.
std::optional<ChannelAxis> MoveChannels(const Node& node, const ChannelAxis& input,
                                        const Model& model, const Trace& trace);

}  // namespace quantplan
