#pragma once
#include "engine/drafting/model_drafters.h"
