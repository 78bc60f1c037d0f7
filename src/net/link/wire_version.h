#pragma once

#include <cstdint>

namespace estafet {

// Instances pair only if they agree on this, whatever their releases. Raise it with any change to the handshake,
// the frames, the parcels or the transfer messages that an earlier release could misread.
constexpr uint32_t kWireVersion = 4;

}  // namespace estafet
