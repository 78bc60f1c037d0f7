#pragma once
#include "text/tokenizer/unicode.h"
