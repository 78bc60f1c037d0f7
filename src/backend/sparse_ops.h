#pragma once
#include "backend/attention.h"
