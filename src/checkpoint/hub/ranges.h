#pragma once

#include "checkpoint/binary_file.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/environment.h"

namespace estafet::hub {

// Reads pieces of a file whose size is known, and stores none. No checksum covers them, so they must not be weights.
BinaryFile::Fetch read_by_ranges(const Environment& environment, const RemoteFile& remote);

}  // namespace estafet::hub
