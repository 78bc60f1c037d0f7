#include "backend/hidden_ops.h"

#include <fmt/format.h>

namespace estafet {

Part hidden_part(const HiddenPart& part, DType dtype) {
  return {.layer = part.layer,
          .name = std::string(kHiddenPart),
          .cell_bytes = part.size * static_cast<int64_t>(size_of(dtype)),
          .encoding = fmt::format("{}/hidden-{}", name_of(dtype), part.size)};
}

}  // namespace estafet
