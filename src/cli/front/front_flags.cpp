#include "cli/front/front_flags.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/flags/environment.h"
#include "cli/flags/text_parsing.h"
#include "http/url.h"

namespace estafet {
namespace {

// vLLM takes one JSON list. Plain words are easier to type.
std::vector<std::string> read_word_list(const Flags& flags, const std::string& name) {
  std::vector<std::string> items;
  for (const std::string& value : flags.list(name)) {
    const Json list = value.starts_with('[') ? parse_json(value, "--" + name) : Json::array({value});
    for (const Json& item : list) {
      if (!item.is_string()) fail(ErrorKind::kInvalid, "--{} takes words, or a JSON list of strings", name);
      items.push_back(item.get<std::string>());
    }
  }
  return items;
}

std::vector<std::string> read_host_names(const Flags& flags) {
  std::vector<std::string> names;
  for (const std::string& entry : read_word_list(flags, "allowed-hosts")) {
    const std::string pattern = entry == "*" ? "*" : entry.substr(0, entry.starts_with("*.") ? 2 : 0);
    const std::string rest = entry.substr(pattern.size());
    const std::string name = http::is_address(rest) ? rest : http::host_name_in(rest);
    if (name.empty() && entry != "*") {
      fail(ErrorKind::kInvalid, "--allowed-hosts takes names such as llm.example, *.example or *, not '{}'", entry);
    }
    names.push_back(pattern + name);
  }
  if (std::string own = http::host_name_in(flags.text("host")); !own.empty()) names.push_back(std::move(own));
  return names;
}

using telemetry::OtlpOptions;

OtlpOptions::Protocol read_otlp_protocol() {
  constexpr const char* kVariable = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";
  const std::string name = environment_text(kVariable).value_or("grpc");
  if (name == "grpc") return OtlpOptions::Protocol::kGrpc;
  if (name == "http/protobuf") return OtlpOptions::Protocol::kHttp;
  fail(ErrorKind::kInvalid, "{} must be grpc or http/protobuf, not '{}'", kVariable, name);
}

// vLLM's guides write gRPC's as grpc://HOST:PORT, and HTTP's with the path.
std::string read_otlp_url(std::string text, OtlpOptions::Protocol protocol) {
  const bool is_grpc = protocol == OtlpOptions::Protocol::kGrpc;
  if (text.starts_with("grpc://")) {
    if (!is_grpc) fail(ErrorKind::kInvalid, "a grpc:// address does not go with the protocol http/protobuf");
    text.replace(0, 4, "http");
  }
  http::Url url = http::parse_url(text);
  if (is_grpc && !url.path.empty()) {
    log_warning(
        "Traces go by gRPC, which has no use for the path {}; for HTTP, set "
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        url.path);
    url.path.clear();
  }
  if (!is_grpc && url.path.empty()) url.path = "/v1/traces";
  return url.to_string();
}

telemetry::Sampling read_trace_sampling() {
  const std::string whole_name = environment_text("OTEL_TRACES_SAMPLER").value_or("parentbased_always_on");
  constexpr std::string_view kPrefix = "parentbased_";
  const bool follows_caller = whole_name.starts_with(kPrefix);
  const std::string name = whole_name.substr(follows_caller ? kPrefix.size() : 0);
  if (name == "always_on" || name == "always_off") return {name == "always_on" ? 1.0 : 0.0, follows_caller};
  if (name != "traceidratio") {
    fail(ErrorKind::kInvalid,
         "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, perhaps after parentbased_, not '{}'",
         whole_name);
  }
  const std::string text = environment_text("OTEL_TRACES_SAMPLER_ARG").value_or("1");
  const double share = parse_number(text).value_or(-1);
  if (share < 0 || share > 1) fail(ErrorKind::kInvalid, "OTEL_TRACES_SAMPLER_ARG must be from 0 to 1, not '{}'", text);
  return {share, follows_caller};
}

std::unique_ptr<telemetry::SpanExporter> start_trace_exporter(const std::string& endpoint, telemetry::Front front) {
  OtlpOptions options{.protocol = read_otlp_protocol(),
                      .service_name = front == telemetry::Front::kRouter ? "estafet-router" : "estafet"};
  try {
    options.url = read_otlp_url(endpoint, options.protocol);
    return telemetry::load_otlp_exporter(std::move(options));
  } catch (const Error& error) {
    fail(error.kind(), "--otlp-traces-endpoint: {}", error.what());
  }
}

}  // namespace

FlagTable front_flags() {
  using enum FlagKind;
  return {
      {"api-key", kList, "", "Keys for all routes but /health, /version and /metrics (default: VLLM_API_KEY)"},
      {"uds", kText, "", "A Unix socket to listen on, in place of --host and --port"},
      {"root-path", kText, "", "The path under which a proxy offers the routes, such as /llm; they answer there too"},
      {"ssl-certfile", kText, "", "A PEM certificate chain: serve HTTPS in place of HTTP"},
      {"ssl-keyfile", kText, "", "Its private key (default: the one in --ssl-certfile)"},
      {"ssl-ca-certs", kText, "", "The authorities that sign clients' certificates"},
      {"ssl-cert-reqs", kInteger, "0", "Clients' certificates are 0 ignored, 1 checked if sent, 2 required", 0, 2},
      {"ssl-ciphers", kText, "", "An OpenSSL cipher list for TLS 1.2"},
      {"enable-ssl-refresh", kSwitch, "", "Read the TLS files again when they change"},
      {"allowed-hosts", kList, "",
       "Host names to answer to besides loopback's; * is all (default: all, unless the server is on loopback and has "
       "no key)"},
      {"allowed-origins", kList, "", "The origins of web pages that may call the server; * is all (default: none)"},
      {"allowed-methods", kList, "*", "The methods that those pages may use"},
      {"allowed-headers", kList, "*", "The headers that those pages may send"},
      {"allow-credentials", kSwitch, "", "Let those pages send cookies and client certificates"},
      {"enable-request-id-headers", kSwitch, "", "Send X-Request-Id with each reply"},
      {"enable-log-requests", kSwitch, "", "Log each request's body, prompt included"},
      {"max-log-len", kInteger, "", "The most bytes of a body to log (default: all)"},
      {"disable-log-stats", kSwitch, "", "Leave out the periodic status line"},
      {"disable-fastapi-docs", kSwitch, "", "Leave out /openapi.json"},
      {"disable-uvicorn-access-log", kSwitch, "", "Leave out the line that ends each request"},
      {"disable-access-log-for-endpoints", kText, "", "Leave it out for these paths, with commas between them"},
      {"otlp-traces-endpoint", kText, "", "Send each request's trace to this OpenTelemetry collector"},
      {.name = "collect-detailed-traces",
       .kind = kList,
       .help = "every trace has the time of each phase, and --trace-file has each step and layer",
       .support = FlagSupport::kIgnored},
  };
}

FlagTable without_front_door(FlagTable table) {
  FlagTable front = front_flags();
  table = combine(std::move(table), front);
  for (const char* name : {"host", "port", "shutdown-timeout", "enable-tokenizer-info-endpoint"}) {
    front.push_back({name});
  }
  for (Flag& flag : table) {
    if (std::ranges::count(front, flag.name, &Flag::name) == 0) continue;
    flag.support = FlagSupport::kIgnored;
    flag.help = "this command takes no clients";
  }
  return table;
}

void check_api_key(const std::string& key, const char* source) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  if (key.empty() || key.front() == ' ' || key.back() == ' ' || std::ranges::any_of(key, is_control)) {
    fail(ErrorKind::kInvalid, "{}: a key cannot be empty, hold a line break, or begin or end with a space", source);
  }
}

std::vector<std::string> read_api_keys(const Flags& flags) {
  std::vector<std::string> keys = flags.list("api-key");
  if (const auto key = environment_text("VLLM_API_KEY"); key && keys.empty()) keys.push_back(*key);
  for (const std::string& key : keys) check_api_key(key, flags.given("api-key") ? "--api-key" : "VLLM_API_KEY");
  return keys;
}

http::GuardOptions read_guard_options(const Flags& flags, bool on_loopback) {
  http::GuardOptions options{.api_keys = read_api_keys(flags),
                             .cors = {.origins = read_word_list(flags, "allowed-origins"),
                                      .methods = read_word_list(flags, "allowed-methods"),
                                      .headers = read_word_list(flags, "allowed-headers"),
                                      .credentials = flags.on("allow-credentials")},
                             .request_ids = flags.on("enable-request-id-headers"),
                             .log_requests = flags.on("enable-log-requests")};
  if (flags.given("allowed-hosts") || (on_loopback && options.api_keys.empty())) {
    options.hosts = {.names = read_host_names(flags), .any_address = !on_loopback};
  }
  if (flags.given("max-log-len")) options.max_logged_bytes = flags.size("max-log-len");
  if (options.cors.origins.empty()) {
    flags.log_ignored({"allowed-methods", "allowed-headers", "allow-credentials"}, "it needs --allowed-origins");
  }
  if (!options.log_requests) flags.log_ignored({"max-log-len"}, "it needs --enable-log-requests");
  return options;
}

std::string read_root_path(const Flags& flags) {
  std::string path = flags.text("root-path");
  if (!path.starts_with('/')) path.insert(0, "/");
  const auto is_unprintable = [](unsigned char byte) { return byte <= ' ' || byte >= 0x7f; };
  if (std::ranges::any_of(path, is_unprintable) || path.find_first_of("?#\\") != std::string::npos ||
      path.find("//") != std::string::npos) {
    fail(ErrorKind::kInvalid, "--root-path takes the path of a URL, such as /llm, not '{}'", flags.text("root-path"));
  }
  if (path.ends_with('/')) path.pop_back();
  return path;
}

std::optional<http::TlsOptions> read_tls_options(const Flags& flags) {
  const bool checks_clients = flags.integer("ssl-cert-reqs") != 0;
  if (!checks_clients) flags.log_ignored({"ssl-ca-certs"}, "it needs --ssl-cert-reqs 1 or 2");
  if (!flags.given("ssl-certfile")) {
    if (flags.given("ssl-keyfile")) fail(ErrorKind::kInvalid, "--ssl-keyfile needs --ssl-certfile");
    if (checks_clients) fail(ErrorKind::kInvalid, "--ssl-cert-reqs needs --ssl-certfile");
    flags.log_ignored({"ssl-ciphers", "enable-ssl-refresh"}, "it needs --ssl-certfile");
    return std::nullopt;
  }
  if (checks_clients && !flags.given("ssl-ca-certs")) fail(ErrorKind::kInvalid, "--ssl-cert-reqs needs --ssl-ca-certs");
  return http::TlsOptions{.certificate_file = flags.text("ssl-certfile"),
                          .key_file = flags.text(flags.given("ssl-keyfile") ? "ssl-keyfile" : "ssl-certfile"),
                          .authorities_file = flags.text("ssl-ca-certs"),
                          .client_certificates = static_cast<http::ClientCertificates>(flags.integer("ssl-cert-reqs")),
                          .ciphers = flags.text("ssl-ciphers"),
                          .refresh = flags.on("enable-ssl-refresh")};
}

telemetry::ObserverOptions read_observer_options(const Flags& flags, telemetry::Front front) {
  telemetry::ObserverOptions options{.front = front, .logs = !flags.on("disable-uvicorn-access-log")};
  for (std::string path : split(flags.text("disable-access-log-for-endpoints"), ',')) {
    std::erase(path, ' ');
    if (!path.empty()) options.unlogged_paths.push_back(std::move(path));
  }
  if (const std::string endpoint = flags.text("otlp-traces-endpoint"); !endpoint.empty()) {
    options.sampling = read_trace_sampling();
    options.exporter = start_trace_exporter(endpoint, front);
  }
  return options;
}

}  // namespace estafet
