#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "http/message.h"
#include "http/server.h"

// The routes that an instance and a router both serve, where others need their paths too.
namespace estafet::http {

inline constexpr auto kGenerationPaths =
    std::to_array<std::string_view>({"/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"});
inline constexpr auto kPoolingPaths = std::to_array<std::string_view>(
    {"/v1/embeddings", "/rerank", "/v1/rerank", "/v2/rerank", "/score", "/v1/score", "/classify"});

inline constexpr std::string_view kLoadAdapterPath = "/v1/load_lora_adapter";
inline constexpr std::string_view kUnloadAdapterPath = "/v1/unload_lora_adapter";

// `handler`, which loads or unloads an adapter. That affects other clients, so of several keys only the first may.
inline Handler guard_adapter_change(Handler handler) {
  return [handler = std::move(handler)](Request request, ReplyPtr reply) {
    if (request.has_first_key == false) {
      return reply->send(error_response(403, "only the first API key may change the adapters"));
    }
    handler(std::move(request), std::move(reply));
  };
}

}  // namespace estafet::http
