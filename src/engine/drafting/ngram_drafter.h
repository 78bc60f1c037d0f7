#pragma once
#include "engine/drafting/lookup_drafters.h"
