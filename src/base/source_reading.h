#pragma once
#include "base/dtype.h"
