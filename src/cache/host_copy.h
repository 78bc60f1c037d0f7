#pragma once
#include "cache/copy_run.h"
