#pragma once

#include "http/server.h"
#include "router/context.h"

namespace estafet::router {

// Passes a request that generates nothing to one instance of its model, or to the next if that one fails.
void forward_to_any(Context& context, const http::Request& request, http::ReplyPtr reply);

// The same for a request to embed, score or classify.
void forward_to_pooling(Context& context, const http::Request& request, http::ReplyPtr reply);

// Has each instance of a model load or unload an adapter, and answers once the router knows what they then have.
void change_adapters(Context& context, const http::Request& request, http::ReplyPtr reply);

// Asks an instance of each model for its list, and joins the lists.
void list_models(Context& context, const http::Request& request, http::ReplyPtr reply);

// Has each instance that is up empty its prefix cache, and answers with the first error or the last reply.
void reset_prefix_caches(Context& context, const http::Request& request, http::ReplyPtr reply);

}  // namespace estafet::router
