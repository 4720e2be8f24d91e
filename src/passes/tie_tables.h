#pragma once

#include "src/runtime/session.h"

namespace quantplan {

// Where a dense layer's channels equal the rows of an embedding table, makes both read one
// constant, which has the table's name and the layer's layout. Keeps the trace up to date.
void TieTables(Model& model, Trace& trace);

}  // namespace quantplan
