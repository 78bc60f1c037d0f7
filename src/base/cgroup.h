#pragma once
#include "base/system_resources.h"
