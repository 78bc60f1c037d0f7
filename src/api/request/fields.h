#pragma once

#include "http/fields.h"

namespace estafet::api {

using http::Field;
using http::kMaxInt;
using http::quote;
using http::refuse;

}  // namespace estafet::api
