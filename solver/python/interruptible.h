#pragma once

#include <functional>
#include <stop_token>

namespace gp::python {

// Runs `work`, which must not touch Python's objects, with the GIL released. If a signal's handler
// raises meanwhile, as that of Ctrl-C does, the work is told to stop and that exception is thrown.
void RunInterruptibly(const std::function<void(const std::stop_token&)>& work);

}  // namespace gp::python
