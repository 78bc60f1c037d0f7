#pragma once
#include "cache/part.h"
