#include "src/plan/plan.h"

namespace quantplan {

std::vector<float> BiasScales(const Layer& layer, const Plan& plan) {
  const GridPlan& input = plan.grids[layer.input_grid];
  if (!layer.bias_in_accumulator || input.is_float()) return {};
  std::vector<float> scales = plan.weights[layer.weight].scales;
  for (float& scale : scales) scale *= input.quantizer.scale;
  return scales;
}

}  // namespace quantplan
