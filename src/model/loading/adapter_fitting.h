#pragma once

#include <span>

#include "base/adapter.h"
#include "checkpoint/peft_adapter.h"

namespace estafet {

// Reads an adapter for a model with these modules, in `dtype`. Throws an Error that names a module which the model
// lacks, has in another shape, or cannot adapt.
Adapter fit_adapter(const PeftAdapter& files, std::span<const AdaptableModule> modules, DType dtype);

}  // namespace estafet
