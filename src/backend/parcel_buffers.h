#pragma once
#include "backend/cache_memory.h"
