#include "src/passes/window.h"

#include <algorithm>

namespace quantplan {

Window::Window(const Node& node, Ints kernel_shape, const Shape& input)
    : kernel(std::move(kernel_shape)),
      strides(node.Get("strides", Ints(kernel.size(), 1))),
      dilations(node.Get("dilations", Ints(kernel.size(), 1))) {
  const Ints pads = node.Get("pads", Ints(2 * kernel.size(), 0));
  begin.assign(pads.begin(), pads.begin() + std::ssize(kernel));
  end.assign(pads.begin() + std::ssize(kernel), pads.end());
  const auto auto_pad = node.Get<std::string>("auto_pad", "NOTSET");
  for (size_t i = 0; auto_pad.starts_with("SAME") && i < kernel.size(); ++i) {
    const int64_t size = input[i + 2];
    const int64_t total =
        std::max<int64_t>(0, (size - 1) / strides[i] * strides[i] + Extent(i) - size);
    begin[i] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    end[i] = total - begin[i];
  }
}

Ints Window::Pads() const {
  Ints pads = begin;
  pads.insert(pads.end(), end.begin(), end.end());
  return pads;
}

}  // namespace quantplan
