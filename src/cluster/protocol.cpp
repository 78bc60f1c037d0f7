#include "cluster/protocol.h"

#include "engine/steps/step_fields.h"

namespace estafet::codec {

ESTAFET_FIELDS(Settled, total, tokens, layers)
ESTAFET_FIELDS(GrantOrder, grant, key, tokens, settled, tables, staged, mixed_arithmetic)
ESTAFET_FIELDS(RevokeOrder, grant)
ESTAFET_FIELDS(Route, source, heads)
ESTAFET_FIELDS(FetchOrder, fetch, grant, key, tokens, tables, routes, shared_link)
ESTAFET_FIELDS(CancelOrder, fetch)
ESTAFET_FIELDS(Revoked, grant)
ESTAFET_FIELDS(FinishedTransfer, bytes, descriptors, post_time, total_time)
ESTAFET_FIELDS(FetchEnded, fetch, statistics, failure, lost_link, mixed_arithmetic)

ESTAFET_FIELDS(PartShare, part, heads)
ESTAFET_FIELDS(AdaptableModule, name, outputs, inputs)
ESTAFET_FIELDS(PageGeometry, block_size, pages, order, budget)
ESTAFET_FIELDS(UcxTransportOptions, host, port, allowed_peers, secret, link_timeout, device_memory)
ESTAFET_FIELDS(CellSelection, tables, slices)

ESTAFET_FIELDS(control::Join, terms, rank, address)
ESTAFET_FIELDS(control::Loaded, identity, tower_identity, arithmetic, shares, weight_bytes, host, available_bytes,
               borrowed_bytes, adaptable_modules)
ESTAFET_FIELDS(control::Start, geometry, staging, transport, idle_link_duration, overlap)
ESTAFET_FIELDS(control::Addresses, bytes)
ESTAFET_FIELDS(control::Started, courier)
ESTAFET_FIELDS(control::Masks, masks)
ESTAFET_FIELDS(control::StepDone, results)
ESTAFET_FIELDS(control::CellRequest, cells, bytes)
ESTAFET_FIELDS(control::Cells, bytes)
ESTAFET_FIELDS(control::Discard, staged, pool, pages)
ESTAFET_FIELDS(control::Farewell, reason)

}  // namespace estafet::codec

namespace estafet::control {

std::string encode_for_head(ToHead message) { return codec::encode(std::move(message)); }
std::string encode_for_worker(ToWorker message) { return codec::encode(std::move(message)); }
ToHead decode_at_head(std::string_view bytes) { return codec::decode<ToHead>(bytes); }
ToWorker decode_at_worker(std::string_view bytes) { return codec::decode<ToWorker>(bytes); }

}  // namespace estafet::control
