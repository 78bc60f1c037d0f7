#pragma once

#include "text/jinja/builtin.h"

namespace estafet::jinja {

// The filters that iterate over their input.
const BuiltinTable& sequence_filters();

}  // namespace estafet::jinja
