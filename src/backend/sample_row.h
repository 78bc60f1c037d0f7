#pragma once
#include "backend/batch.h"
