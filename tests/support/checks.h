#pragma once

#include <doctest/doctest.h>

#include "src/base/errors.h"

// The expression throws an InputError whose message holds the text.
#define CHECK_REJECTS(expression, text)                                        \
  CHECK_THROWS_WITH_AS(static_cast<void>(expression), doctest::Contains(text), \
                       quantplan::InputError)
