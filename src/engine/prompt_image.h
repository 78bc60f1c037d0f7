#pragma once
#include "engine/request.h"
