#pragma once

#include "base/binary_codec.h"
#include "base/endpoint.h"
#include "transfer/planner.h"

// What crosses to another instance, and to an engine's own workers.
namespace estafet::codec {

ESTAFET_FIELDS(Endpoint, host, port)
ESTAFET_FIELDS(Range, begin, end)
ESTAFET_FIELDS(Part, layer, name, heads, tokens_per_row, tiled, cell_bytes, encoding, retention, window)
ESTAFET_FIELDS(PartHeads, layer, name, heads)
ESTAFET_FIELDS(Slice, placement, rows, heads)

}  // namespace estafet::codec
