#include "base/version.h"

namespace estafet {

std::string_view version() { return ESTAFET_VERSION; }

}  // namespace estafet
