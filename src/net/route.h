#pragma once
#include "net/interfaces.h"
