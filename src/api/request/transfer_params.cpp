#include "api/request/transfer_params.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "api/request/fields.h"
#include "base/endpoint.h"
#include "base/hash.h"
#include "base/json.h"
#include "http/request_headers.h"

namespace estafet::api {
namespace {

// A request id with what unique_lease_name adds to it.
constexpr size_t kMaxLeaseNameBytes = http::kMaxRequestIdBytes + 32;

std::string unique_lease_name(const std::optional<std::string>& request_id) {
  return fmt::format("cmpl-{}-{}", request_id ? *request_id : random_hex(32), random_hex(16));
}

std::string lease_of_prompt(std::string_view name, int prompt) { return fmt::format("{}/{}", name, prompt); }

std::string read_remote_request_id(const Field& params) {
  return params.require("remote_request_id").nonempty_text(kMaxLeaseNameBytes);
}

// Push legs may come in either order, so each works out the lease's name from what the proxy gave to both.
std::optional<std::string> shared_lease_name(const Field& params, const std::optional<std::string>& request_id) {
  if (const auto transfer_id = params.find("transfer_id")) return transfer_id->nonempty_text(kMaxLeaseNameBytes);
  return request_id;
}

bool is_host(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char character) {
    return std::isalnum(character) != 0 || std::string_view(".-_:%").find(character) != std::string_view::npos;
  });
}

std::string read_remote_host(const Field& params) {
  const Field field = params.require("remote_host");
  if (!is_host(field.nonempty_text(kMaxNameBytes))) field.expect("a host name or an IP address");
  return field.text();
}

int read_port_or_its_text(const Field& field) {
  if (!field.json().is_string()) return field.integer(1, kHighestPort);
  const std::optional<int> port = parse_port(field.text());
  if (!port) field.expect("a port");
  return *port;
}

// The id is "___prefill_addr_ADDRESS___decode_addr_ADDRESS_HEX", and an address "host:HOST,handshake:PORT,notify:PORT".
std::optional<Endpoint> prefill_address_in(std::string_view request_id) {
  constexpr std::string_view kBeforeHost = "___prefill_addr_host:";
  constexpr std::string_view kBeforePort = ",handshake:";
  const size_t start = request_id.find(kBeforeHost);
  if (start == std::string_view::npos) return std::nullopt;
  std::string_view address = request_id.substr(start + kBeforeHost.size());
  address = address.substr(0, address.find("___decode_addr_"));
  const std::string_view host = address.substr(0, address.find(','));
  const size_t key = address.find(kBeforePort);
  const std::string_view rest = key == std::string_view::npos ? "" : address.substr(key + kBeforePort.size());
  const std::optional<int> port = parse_port(rest.substr(0, rest.find(',')));
  if (!is_host(host) || !port) refuse("X-Request-Id", "has a prefill address that is not host:HOST,handshake:PORT");
  return Endpoint{std::string(host), *port};
}

Endpoint read_holder(const Field& params) {
  return {read_remote_host(params), params.require("remote_port").integer(1, kHighestPort)};
}

// MoRIIO's proxies put the prefill instance's registered address into the request id, or else into remote_host and
// remote_handshake_port.
Endpoint read_moriio_holder(const Field& params, const std::optional<std::string>& request_id) {
  if (std::optional<Endpoint> address = prefill_address_in(request_id.value_or(""))) return *std::move(address);
  const std::optional<Field> port = params.find("remote_handshake_port");
  return {read_remote_host(params), read_port_or_its_text(port ? *port : params.require("remote_port"))};
}

Ticket read_ticket(const Field& params, std::string lease) {
  Ticket ticket{.holder = read_holder(params), .lease = std::move(lease)};
  if (const auto field = params.find("remote_engine_id")) ticket.engine_id = field->text(kMaxNameBytes);
  if (const auto field = params.find("remote_incarnation")) ticket.incarnation = field->text(kMaxNameBytes);
  return ticket;
}

OfferRequest read_prompt_offer(const Field& params, const std::optional<std::string>& request_id,
                               const ApiOptions& options) {
  if (options.transfer_mode == TransferMode::kPush || (options.moriio_params && params.find("transfer_id"))) {
    if (auto name = shared_lease_name(params, request_id)) return {.lease = *std::move(name)};
    // Beside a host, the id names the decode side's earlier turn and not this request.
    if (params.find("remote_request_id") && !params.find("remote_host")) {
      return {.lease = read_remote_request_id(params)};
    }
  }
  return {.lease = unique_lease_name(request_id)};
}

FetchRequest read_prompt_fetch(const Field& params, const std::optional<std::string>& request_id,
                               const ApiOptions& options) {
  // Only the prefill side's own reply carries its incarnation.
  const bool made_by_proxy = !params.find("remote_incarnation");
  const bool may_precede_offer = made_by_proxy && options.transfer_mode == TransferMode::kPush;
  const bool moriio = made_by_proxy && options.moriio_params;
  const auto shared_name = may_precede_offer || moriio ? shared_lease_name(params, request_id) : std::nullopt;
  std::string lease = shared_name ? *shared_name : read_remote_request_id(params);
  // MoRIIO's proxies make up an engine id, so it is not compared.
  return {.ticket = moriio ? Ticket{.holder = read_moriio_holder(params, request_id), .lease = std::move(lease)}
                           : read_ticket(params, std::move(lease)),
          .may_precede_offer = may_precede_offer};
}

bool names_earlier_turn(const Field& params) {
  return params.find("remote_host") && params.find("remote_port") && params.find("remote_request_id");
}

// The holder reports these itself, so a request's values are only checked for their form.
void check_descriptive_params(const Field& params) {
  for (const char* name : {"tp_size", "pp_size", "dcp_size"}) {
    if (const auto field = params.find(name)) field->integer(1);
  }
  if (const auto field = params.find("remote_block_ids")) field->list();
  if (const auto field = params.find("transfer_mode")) field->text(kMaxNameBytes);
}

double unix_time_after(Duration duration) {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch() + duration).count();
}

}  // namespace

void TransferLeg::read(const Field& body, const std::optional<std::string>& request_id, const ApiOptions& options) {
  const std::optional<Field> params = body.find("kv_transfer_params");
  if (!params || !params->has_members()) return;
  if (options.transfer_mode != TransferMode::kNone) read_handover(*params, request_id, options);
  if (const auto cap = params->find("max_load_tokens")) tier_caps_.load = cap->integer(0);
  if (const auto cap = params->find("max_offload_tokens")) tier_caps_.store = cap->integer(0);
}

void TransferLeg::read_handover(const Field& params, const std::optional<std::string>& request_id,
                                const ApiOptions& options) {
  const bool remote_decode = params.flag("do_remote_decode");
  if (remote_decode) offer_ = read_prompt_offer(params, request_id, options);
  const bool remote_prefill = params.flag("do_remote_prefill");
  if (!remote_decode) {
    if (remote_prefill) fetch_ = read_prompt_fetch(params, request_id, options);
    if (options.bidirectional_transfer) {
      offer_ = OfferRequest{.lease = unique_lease_name(request_id), .handover = Handover::kConversation};
    }
  } else if (options.bidirectional_transfer && names_earlier_turn(params)) {
    fetch_ = FetchRequest{.ticket = read_ticket(params, read_remote_request_id(params)),
                          .handover = Handover::kConversation};
  }

  if (const auto tokens = params.find("remote_num_tokens"); tokens && fetch_) {
    fetch_->ticket.tokens = tokens->integer(0);
  }
  check_descriptive_params(params);
}

std::optional<FetchRequest> TransferLeg::fetch(int prompt) const {
  std::optional<FetchRequest> request = fetch_;
  if (request) request->ticket.lease = lease_of_prompt(request->ticket.lease, prompt);
  return request;
}

std::optional<OfferRequest> TransferLeg::offer(int prompt) const {
  std::optional<OfferRequest> request = offer_;
  if (request) request->lease = lease_of_prompt(request->lease, prompt);
  return request;
}

void TransferLeg::decline(Engine& engine, int prompts, int submitted) const {
  for (int prompt = 0; prompt < prompts; ++prompt) {
    if (fetch_ && prompt >= submitted) engine.decline(*fetch(prompt));
    if (offer_) engine.decline(*offer(prompt));
  }
}

Json TransferLeg::reply_params(const Ticket& ticket, const ApiOptions& options) const {
  // Proxies take an empty list to mean that there is nothing to collect, and would leave the lease to expire.
  std::vector<int> blocks(std::max(1, ceil_div(ticket.tokens, options.block_size)));
  std::iota(blocks.begin(), blocks.end(), 0);
  const Json expiry = is_prefill() ? Json() : Json(unix_time_after(options.conversation_lease_duration));
  Json params = {{"do_remote_decode", !is_prefill()},
                 {"do_remote_prefill", is_prefill()},
                 {"remote_engine_id", ticket.engine_id},
                 {"remote_incarnation", ticket.incarnation},
                 {"remote_block_ids", std::vector<std::vector<int>>{blocks}},
                 {"remote_host", ticket.holder.host},
                 {"remote_port", ticket.holder.port},
                 {"remote_request_id", offer_->lease},
                 {"tp_size", options.tensor_parallel_size},
                 {"pp_size", options.pipeline_parallel_size},
                 {"dcp_size", 1},
                 {"remote_num_tokens", ticket.tokens},
                 {"remote_blocks_expiry_time", expiry},
                 {"transfer_mode", options.transfer_mode == TransferMode::kPush ? "push" : "pull"},
                 {"remote_registration_generation", 0}};
  if (options.moriio_params) {
    params["transfer_id"] = offer_->lease;
    params["remote_handshake_port"] = ticket.holder.port;
  }
  return params;
}

}  // namespace estafet::api
