#pragma once
#include "backend/linear.h"
