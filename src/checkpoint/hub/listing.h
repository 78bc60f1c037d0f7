#pragma once
#include "checkpoint/hub/snapshot.h"
